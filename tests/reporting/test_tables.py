from semigcn.reporting.tables import TextTable


def test_latex_special_characters_are_escaped():
    latex = TextTable("50% & more", ["a_b", "c"], [["\\x", "1 ± 2"]], []).to_latex()
    assert r"\caption{50\% \& more}" in latex
    assert r"\textbackslash{}x & 1 $\pm$ 2 \\" in latex
