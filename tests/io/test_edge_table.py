"""The roles of the columns of an edge table."""


def test_middle_column_of_triples_is_the_edge_type(read_inputs):
    graph = read_inputs("007 likes b\nb knows c\n")
    assert graph.edge_type.to_pylist() == ["likes", "knows"]


def test_gephi_type_column_sets_the_direction(read_inputs):
    graph = read_inputs("Source,Target,Type\n007,b,Directed\n")
    assert graph.edge_type is None
    assert graph.directed is True
