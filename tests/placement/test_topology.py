import msgspec
import pytest

from rigs.checkout import ROOT
from tallyard.model.topo_text import parse_topo_text
from tallyard.model.topology import Wiring
from tests.support.journals import rounds
from tests.support.needs import shared_path
from tests.support.rounds import GPU, node

LEGEND = "\nLegend:\n\n  X    = Self\n\nNIC Legend:\n\n  NIC0: mlx5_0\n  NIC1: mlx5_1\n"
TEXT = (
    "\tGPU0\tGPU1\tGPU2\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
    "GPU0\t X \tNV2\tSYS\tPIX\tSYS\t0-7,16-23\t0\t\tN/A\n"
    "GPU1\tNV2\t X \tPHB\tPXB\tSYS\t0-7,16-23\t0\t\tN/A\n"
    "GPU2\tSYS\tPHB\t X \tSYS\tPIX\t8-15\t1\t\tN/A\n"
    "NIC0\tPIX\tPXB\tSYS\t X \tSYS\n"
    "NIC1\tSYS\tSYS\tPIX\tSYS\t X \n"
) + LEGEND

# The count of devices, the weight of 0 to 1, the NUMA nodes, the groups, and device 0's NIC.
PUBLISHED = {
    "a100-4-one-bridged-pair": (4, 1210, "0011", 2, "mlx5_0"),
    "a100-8-nvswitch-17-nics": (8, 1210, "00000000", 1, "mlx5_2"),
    "bridged-8-nonadjacent-pairs": (8, 10, "00001111", 2, None),
    "dgx1-v100-8-cube-mesh": (8, 110, "", 1, "mlx5_0"),
    "h100-4-nv6-nic-per-gpu": (4, 610, "3175", 4, "NIC0"),
    "h200-8-nvswitch-nics-ansi": (8, 1810, "00001111", 2, "mlx5_3"),
    "nv12-2-empty-affinity": (2, 1210, "", 1, "NIC6"),
    "pcie-8-two-socket-no-numa-column": (8, 50, "", 2, "mlx5_0"),
    "pcie-8-two-socket-pix-phb": (8, 50, "00001111", 2, None),
    "ppu-8-icn-manual": (8, 210, "00001111", 2, None),
    "ppu-8-icn-nics-manual-inconsistent": (8, 210, "00001111", 2, "mlx5_bond_0"),
    "ppu-8-pcie-only-manual": (8, 40, "00001111", 2, None),
    "rtx4090-8-all-sys-two-numa": (8, 10, "00001111", 2, "NIC0"),
    "soc-label-4-single-spaces": (4, 30, "", 2, None),
}


def test_every_published_matrix_is_read():
    found = {}
    for path in shared_path("data/topologies").glob("*.txt"):
        layout = Wiring(text=path.read_text()).layout
        graph, numa = layout.graph, "".join(map(str, layout.numa))
        nic = layout.nics[0] if layout.nics else None
        found[path.stem] = (
            len(graph.weights),
            graph.weights[0][1],
            numa,
            len({*graph.groups}),
            nic,
        )
    assert {name: found[name] for name in PUBLISHED} == PUBLISHED


def test_text_gives_weights_numa_and_nics():
    layout = Wiring(text=TEXT).layout
    assert layout.graph.weights == ((0, 210, 10), (210, 0, 30), (10, 30, 0))
    assert layout.numa == (0, 0, 1)
    assert layout.nics == ("mlx5_0", "mlx5_0", "mlx5_1")


def test_the_example_has_16_ppus_and_says_that_it_is_assumed():
    text = (ROOT / "examples" / "ppu-16-topology.txt").read_text()
    Wiring(text=text).check(16)
    assert text.startswith("ASSUMED")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\n\n"),
        TEXT.replace("\t", "\u00a0 "),
        TEXT.replace("\t", " | "),
        TEXT.replace("\t", ";"),
        TEXT.replace("0-7,16-23", '"0-7,16-23"').replace("\t", ","),
        TEXT.lower(),
        "$ nvidia-smi topo -m\n" + TEXT + "$ ",
        TEXT.replace("GPU0", "\x1b[4mGPU0", 1).replace("ID", "ID\x1b[0m"),
        TEXT.replace("GPU0", "[4mGPU0", 1).replace("ID", "ID[0m"),
        TEXT.replace("GPU2", "GPU7").replace("GPU1", "GPU4"),
        TEXT.replace("NIC0\tNIC1", "NIC0NIC1").partition("NIC0\tPIX")[0] + LEGEND,
        TEXT.replace("PIX\tSYS\t0", "PIXSYS\t0").replace("PIX\t8", "PIX8"),
        TEXT.replace("NV2\tSYS", "NV2SYS"),
    ],
)
def test_text_reads_alike_however_it_was_saved(text):
    assert parse_topo_text(text) == parse_topo_text(TEXT)


@pytest.mark.parametrize("nic", ["NIC", "mlx5_", "mlx5_bond_", "ibp1s", "irdma"])
def test_any_two_headings_may_run_together(nic):
    text = TEXT.replace("NIC0", f"{nic}0").replace("NIC1", f"{nic}1")
    header, rest = text.split("\n", 1)
    for tab in (n for n, letter in enumerate(header) if letter == "\t"):
        assert parse_topo_text(f"{header[:tab]}{header[tab + 1 :]}\n{rest}") == parse_topo_text(
            text
        )


def test_a_real_paste_keeps_its_numa_nodes_and_nics():
    layout = Wiring(text=shared_path("cases/files/nvidia-glued-headings.txt").read_text()).layout
    assert (layout.numa, layout.nics[5]) == ((0, 0, 0, 0, 1, 1, 1, 1), "mlx5_9")


@pytest.mark.parametrize("tool", ["npu-smi", "rocm-smi"])
def test_another_vendors_matrix_is_rejected_with_a_pointer_to_links(tool):
    text = shared_path(f"cases/files/{tool}-topo.txt").read_text()
    up = node("n1", {GPU: 8}, topology={GPU: {"text": text}})
    [[reject]] = (record.commands for record in rounds((0, up)))
    assert reject.reason.endswith("give `links`, a matrix of weights in which higher is better")


def test_columns_out_of_order_are_numbered_by_their_labels():
    text = "PPU2 PPU0 PPU1\nPPU2 X ICN2 SYS\nPPU0 ICN2 X PIX\nPPU1 SYS PIX X"
    assert parse_topo_text(text).cells[0] == ("X", "PIX", "ICN2")


def test_cells_rank_from_bonded_links_down_to_sys():
    def weight(cell):
        return Wiring(text=f"GPU0 GPU1\nGPU0 X {cell}\nGPU1 {cell} X").layout.graph.weights[0][1]

    weights = [*map(weight, ["SYS", "NODE", "PHB", "PXB", "PIX", "NV1", "ICN2", "NV10", "NV18"])]
    assert weights == sorted(set(weights))


@pytest.mark.parametrize(
    ("wiring", "complaint"),
    [
        (Wiring(text=""), "no header"),
        (Wiring(text=TEXT.split("\n", 1)[1]), "no header"),
        (Wiring(text=TEXT.replace("NV2", "NV3", 1)), "line 2: GPU0 to GPU1 is 'NV3'; line 3"),
        (Wiring(text=TEXT.replace("PHB", "FAST")), "line 3: GPU1 to GPU2 is 'FAST'"),
        (Wiring(text=TEXT[: TEXT.index("GPU2\tSYS")]), "GPU2 has a column but no row"),
        (Wiring(text=TEXT[: TEXT.index("\t X \tSYS\tPIX")]), "line 4: GPU2 has 2 cells"),
        (Wiring(text="GPU0\nGPU0 X"), "shows 1 devices; the node has 3"),
        (Wiring(text=" ".join(f"GPU{n}" for n in range(300))), "more than 256"),
        (Wiring(links=((0, 1), (1, 0))), "2 rows for 3"),
        (Wiring(links=((0, 1, 1), (1, 0), (1, 1, 0))), "row 1 has 2"),
        (Wiring(links=((0, 1, 1), (2, 0, 1), (1, 1, 0))), "symmetric"),
        (Wiring(links=((float("nan"),) * 3,) * 3), "give numbers"),
        (Wiring(links=((0,) * 3,) * 3, text=TEXT), "not both"),
        (Wiring(numa=(0, 1)), "`numa` has 2"),
        (Wiring(names=("a", "b", "a")), "differ"),
    ],
)
def test_bad_wiring_is_refused_with_its_place(wiring, complaint):
    with pytest.raises(ValueError, match=complaint):
        wiring.check(3)


def test_equal_wirings_share_memory_but_keep_their_spelling():
    spellings = [b'{"links":[[0,1],[1,0]]}', b'{"links":[[0,1.0],[1.0,0]]}'] * 2
    wirings = [msgspec.json.decode(spelling, type=Wiring) for spelling in spellings]
    for wiring in wirings:
        wiring.check(2)
    assert [*map(msgspec.json.encode, wirings)] == spellings
    assert wirings[0].links is wirings[2].links
    assert len({*wirings}) == 1
