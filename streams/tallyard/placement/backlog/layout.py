"""The tables that the backlog kernels read. Every cell is a float, and row 0 means "none".

Most rows have a head and then a group of cells for each column, which is a resource: the cell of
column `c` is at `FIELD + c * STRIDE`. Cells before `WRITTEN`, and the last cells of each group, are
the kernels' own.
"""

from typing import NamedTuple

from tallyard.compiling import ByteTable, Table, Vector, Words, WordTable

INF = float("inf")
NEVER = float(1 << 54)
"""A claim with no expected end has this plus its age, so that plans prefer the youngest."""
ROUNDING = 1 + 1e-12


class Tables(NamedTuple):
    pool: Vector
    columns: Table
    nodes: Table
    parties: Table
    running: Table
    lines: Table
    picks: Table
    headroom: Table
    """By group of tolerations and kind of node, what may be firm beyond a guarantee."""
    classes: ByteTable
    """By class of constraints and slot, the bits below."""
    domains: WordTable
    """For each label, the slots by its value. -1 ends a domain, and a second one the row."""
    words: Words
    """The log of changed slots, then the kernels' lists; `pool` says where each begins."""


# pool
NOW, STARVING_SINCE, MATURE_SINCE, ROUND_BEGAN, SHORTEST_FIRST, BY_ROLE = range(6)
HAS_QUOTA, KINDS, SLOTS, PARTIES, CLOCK, WOKEN, IS_PREPARED = range(6, 13)
"""CLOCK counts the rows of nodes written. Stamps older than WOKEN are void."""
EPOCH, SHAPE_EPOCH = range(13, 15)
"""EPOCH rises with any change, SHAPE_EPOCH when nodes or policy change."""
LOG_SIZE, SHORTLISTS_AT, ORDER_AT, STACK_AT, OUT_AT, OUT = range(15, 21)
ASK, TRY, MATCHED, DOUBT, TOTAL_LEVEL, TOTAL_COST, LANE_ROOT, RIVALS, SHORTLISTED = range(21, 30)
"""RIVALS has the `party_bit` of each party that the line last asked about could take from.
SHORTLISTED has a cell for peers and one for owners: how many nodes are, or -1 if not known."""
IS_SURE, WRITES, HAS_SHARERS, POOL_SIZE = range(SHORTLISTED + 2, SHORTLISTED + 6)
"""WRITES rises when any row but a line's does. A lane's STAMP is the WRITES at which none of its
lines could revoke. HAS_SHARERS: some of the picks have only a part of a device."""

# words: a shortlist for peers and one for owners, each with room for LOG_SIZE entries
LISTED_SLOT, DOMAIN_START, DOMAIN_END, NO_USE_BELOW, ENTRY_SIZE = range(5)
"""NO_USE_BELOW is a line whose whole subtree could not start on that node, or 0."""

# columns
SCALE, MOST_FREE, ALL_FREE, BUDGET, LACK, COVERED, COLUMN_SIZE = range(7)
"""SCALE is 1 over the pool's total."""

# classes
ADMITTED, OWN, WELCOME, REFUSED = 1, 2, 4, 8
"""OWN: it has a reservation there. WELCOME: a booking to come is its own. REFUSED: its ports,
links or structured devices were not free when the node last changed."""

# nodes
NODE_TRY, SEATS, LEVEL, COST, NEWEST, IS_STALE, KIND, IS_COVERED, LENDERS, NODE_WRITTEN = range(10)
"""LENDERS has the `party_bit` of each party that could lose a claim there."""
GROWN, FIRST_RUN, RUNS, CLOSES, CLOSES_FIRM, NODE_PLAN = range(NODE_WRITTEN, NODE_WRITTEN + 6)
PLAN_START, PLAN_PARTY, PLAN_PRIORITY, PLAN_ARRIVAL, PLAN_SIZE = range(5)
"""From NODE_PLAN or PARTY_PLAN on. PLAN_ARRIVAL names the claim, and is 0 with no plan."""
NODE_HEAD = NODE_PLAN + PLAN_SIZE
FITS, FUTURE, EMPTY = range(NODE_HEAD, NODE_HEAD + 6, 2)
"""The most that one claim could get: now, once revoked claims have gone, and were the node empty.
The cell after each leaves reservations out."""
FREE, RESERVED_LEFT, BESIDE, FRAGMENTS, YIELD, EXTRA, REACH = range(NODE_HEAD + 6, NODE_HEAD + 13)
"""FRAGMENTS is the part of FUTURE that lies on devices which one claim could not all use. REACH is
the most that a line of the shortlist's lane could get by revoking its peers."""
NODE_STRIDE = 13

# parties: an even row is a role with its children, and the next is its own claims. 0 is the pool.
FIRST_CHILD, NEXT, FIRST_LANE = range(3)
"""These list, in the fair order, the parties that have claims waiting."""
SHARE, KEPT, MOST_KEPT, LOWEST, FIRST_LENDER, NEXT_LENDER = range(3, 9)
"""KEPT is its share without its smallest victim, and MOST_KEPT the highest among its children."""
PARTY_ASK, PARTY_TRY, RIVAL, BAR, PARTY_WOKEN, PARTY_WRITTEN = range(9, 15)
"""PARTY_WOKEN is the CLOCK at which its SPARE last grew. Older stamps below it are void."""
PARENT, WEIGHT, FLOOR, IS_GUARDED, PARTY_PLAN = range(PARTY_WRITTEN, PARTY_WRITTEN + 5)
"""FLOOR is its dominant share of the resources that have no column."""
PARTY_HEAD = PARTY_PLAN + PLAN_SIZE
HELD, LIMIT, ROOM, ROOM_LATER, ROOM_BESIDE = range(PARTY_HEAD, PARTY_HEAD + 5)
SPARE, BELOW, SLACK, GUARANTEE = range(PARTY_HEAD + 5, PARTY_HEAD + 9)
"""GUARANTEE is -1 if it does not name the resource."""
BORROWED, SMALLEST, LOST = range(PARTY_HEAD + 9, PARTY_HEAD + 12)
PARTY_STRIDE = 12

# running: each node has a run of rows for its claims, and each gang a row that sums its members'.
VICTIM, NEXT_MEMBER, MEMBERS, WORK, END, RUN_TRY, RUN_PICK = range(7)
"""VICTIM is the row that stands for all who would end with this one. RUN_PICK is -1 for none."""
NEXT_SHARER, SHARED_COLUMN, SHARED_FREE, RUN_WRITTEN = range(7, 11)
"""Those that share a device form a ring. SHARED_FREE is what will be left of that device."""
RUN_SLOT, RUN_PARTY, GANG, LEAST_MEMBERS, STATE, RUN_PRIORITY = range(RUN_WRITTEN, RUN_WRITTEN + 6)
SEQ, BOUND_AT, GUESS, LAST_END, AMOUNT = range(RUN_WRITTEN + 6, RUN_WRITTEN + 11)
STAYING, LENT, PREPARING, LEAVING = range(4)

# picks: the victims that one node has to offer
PICK, PICK_LEVEL, PICK_COST, PICK_KEY, PICK_SEQ, IS_BEST, IS_TAKEN, FREES, REST, RATE = range(10)
PICK_HEAD, PICK_STRIDE = FREES, 3

# lines: alike waiting claims. A lane is a treap of lines under a header row. Where a field is OWN
# and LEAST, the cell after it has the least of the subtree. Row 0 holds a direct question.
LEFT, RIGHT, UP, BEST = range(4)
ROOT, NEXT_LANE = LEFT, RIGHT
FIRST, SHORTEST, OLDEST = range(3)
"""The orders; BEST has a cell for each."""
OWN_SIDE, SUBTREE = range(2)
STAMP, VERDICT = 6, 8
"""STAMP: it fitted no node at this CLOCK. VERDICT: plus or minus the SHAPE_EPOCH in which it was
found that it could, or could not, run on empty nodes."""
TRIED, HOPELESS, LINE_ASK, HEAP, ARRIVAL, SINCE, LINE_WRITTEN = range(10, 17)
PARTY, CLASS, GROUP, DOMAIN, COUNT, FLAGS, PRIORITY = range(LINE_WRITTEN, LINE_WRITTEN + 7)
EXPECTED, HARD, NEED, TOTAL = range(LINE_WRITTEN + 7, LINE_WRITTEN + 15, 2)
"""HARD is its time limit with grace, or 0. NEED is for each of COUNT members."""
LINE_HEAD, LINE_STRIDE = NEED, 4
FIRM, MAY_BE_FIRM, NEEDS_COVER, HAS_RESERVATION, UNSURE, HOLDING, NOWHERE, PLANNED, PEACEFUL = (
    1 << bit for bit in range(9)
)
"""UNSURE: its structured devices cannot be counted beforehand. PEACEFUL: it never revokes."""
APART = 1 << 9
"""No two members share a node."""

# What quota says of a line
OVER_LIMIT, SHORT, INSIDE, BEHIND_PLAN = (1 << bit for bit in range(4))

# What a line is looked for
BIND, BIND_OWNER, REVOKE, PLAN, MORE_PLANS = range(5)
GOAL_MARK = 0.125
"""TRIED is the EPOCH of a vain try, plus this times its goal."""
