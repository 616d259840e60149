"""Where things lie in the arrays of 64-bit words that the kernels read."""

# `rows` holds a row for each node, of any length: a head, then one field after another, each with
# a word for every resource of the node. The first two resources are always CPU and memory.
RESOURCES, OPEN, BASE, IDLE, ROW_HEAD = range(5)
"""OPEN is 0 unless the node takes claims, and then one more than it has. `settle_row` sets BASE,
the part of the score that no claim affects, and IDLE, the free thousandths of devices."""
ID, FREE, CARDS, WHOLE, SHARED, BEST, OUTLOOK, PRICE, OFFERED = range(9)
"""CARDS is 0 but for devices: where the free parts of the SHARED devices lie, ascending."""
CAPACITY, USABLE, SCAVENGEABLE, SUPPLY, FIELDS = range(9, 14)
"""USABLE is the capacity less the unhealthy devices."""
CPU, MEMORY = range(2)

# `slots` has a head, then these words for each slot. Their LOGGED words make up a ring of the
# latest changed slots.
SLOTS, CHANGES, SETTLED, SLOTS_HEAD = range(4)
START, LAST_CHANGE, LOGGED, SCARCE, SLOT_WORDS = range(5)
"""SCARCE: a bit for each kind of claim with a price that the node could hold."""

# A request is an encoded demand: a head, then these words for each need.
NEEDS, POLICY, PICKY, CPU_ASKED, MEMORY_ASKED, REQUEST_HEAD = range(6)
NEED_ID, AMOUNT, SCAVENGED, WEIGHT, NEED_WORDS = range(5)
FRAGMENTATION, BINPACK, SPREAD, SHORTFALL = range(4)
WEIGHT_BITS = 31

# A ranking is a request, then the count of changes that it has seen, then a bound for each group
# of slots, then a bound and marks for each block of slots.
BLOCK_BITS, GROUP_BITS = 4, 10
BLOCK = 1 << BLOCK_BITS
UNBUILT = -(1 << 62)
PASSED, DEMOTED, RESTORED = range(3)

# Lower keys are better. From the top: three flags, the policy's score, the slot.
SLOT_BITS, SCORE_BITS = 22, 38
SLOT_MASK = (1 << SLOT_BITS) - 1
TOUCHES_OFFERS, WORSE_LINKED, AVOIDED = (1 << SLOT_BITS + SCORE_BITS + n for n in range(3))
NO_KEY = (1 << 63) - 1

# `outlook` is what `fragmentation` expects of later claims: a head, then a part for each device
# resource.
PARTS, MEAN_CPU, MEAN_MEMORY, OUTLOOK_HEAD = range(4)
PART_ID, CPU_PER_SHARE, ALL_CPU_PER_SHARE, MEMORY_PER_SHARE, CPU_SHIFT = range(5)
"""What claims of this resource ask for each thousandth of a device; ALL counts other claims too."""
SMALLEST_SET, PRICED, PRICES = range(5, 8)
"""SMALLEST_SET: the fewest devices, above 1, that are asked for. PRICED: a bit for each price."""
MOST_PRICES, CPU_STEPS, MOST_LEVELS = 62, 1024, 32
CPU_LEVEL = PRICES + MOST_PRICES
SHARE_LEVEL = CPU_LEVEL + CPU_STEPS
COUNT_LEVEL = SHARE_LEVEL + 1000
EMPTY_WORTH = COUNT_LEVEL + 257
"""By a node's number of devices, what it is worth that the node may come wholly free."""
LEFT_OVER = EMPTY_WORTH + 257
"""By a device's free part, how much of that is expected to stay unused."""
UNREACHED = LEFT_OVER + 1001
"""By level of CPU and of free devices, the part of claims that would not fit."""
PART_WORDS = UNREACHED + MOST_LEVELS * MOST_LEVELS
ONE = 1 << 14
"""Waste is counted in this many parts of a thousandth of a device."""
