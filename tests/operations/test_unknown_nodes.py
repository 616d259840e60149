from tallyard.cli.window_options import name_unknown


def test_a_mistyped_node_comes_with_the_nearest():
    assert name_unknown(["gpu17"], ["cpu-1", "gpu-17"]) == "'gpu17' (did you mean `gpu-17`?)"
    assert name_unknown(["other"], ["gpu-17"]) == "'other'"
