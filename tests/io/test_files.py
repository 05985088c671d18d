"""Table formats other than plain text, and files that are missing or corrupt."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from semigcn.errors import InputError

from sample_tables import EDGES_CSV, assert_is_sample_graph

SCHEMA_ROOT = "http://schemas.openxmlformats.org"
SPREADSHEET_NAMESPACE = f"{SCHEMA_ROOT}/spreadsheetml/2006/main"
RELATIONSHIP_NAMESPACE = f"{SCHEMA_ROOT}/officeDocument/2006/relationships"


def format_cell_xml(value):
    if isinstance(value, str):
        return f'<c t="inlineStr"><is><t>{value}</t></is></c>'
    return f"<c><v>{value}</v></c>"


def format_relationship_xml(relationship_type, target):
    entry = f'<Relationship Id="a" Type="{RELATIONSHIP_NAMESPACE}/{relationship_type}" Target="{target}"/>'
    return f'<Relationships xmlns="{SCHEMA_ROOT}/package/2006/relationships">{entry}</Relationships>'


def write_workbook(path, rows):
    """Write a minimal xlsx file with one sheet."""
    sheets_xml = '<sheets><sheet name="S" sheetId="1" r:id="a"/></sheets>'
    rows_xml = "".join(f"<row>{''.join(map(format_cell_xml, row))}</row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_rels/.rels", format_relationship_xml("officeDocument", "xl/workbook.xml"))
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{SPREADSHEET_NAMESPACE}" xmlns:r="{RELATIONSHIP_NAMESPACE}">{sheets_xml}</workbook>',
        )
        archive.writestr("xl/_rels/workbook.xml.rels", format_relationship_xml("worksheet", "worksheets/sheet1.xml"))
        archive.writestr(
            "xl/worksheets/sheet1.xml",
            f'<worksheet xmlns="{SPREADSHEET_NAMESPACE}"><sheetData>{rows_xml}</sheetData></worksheet>',
        )


def test_dataframe_parquet_json_gzip_and_xlsx_give_the_same_graph(read_inputs, tmp_path):
    header = ["source", "target", "weight"]
    rows = [["007", "b", 1.5], ["b", "c", 2], ["c", "d", 1]]
    edges = pd.DataFrame(rows, columns=header)
    edges.to_parquet(tmp_path / "edges.parquet")
    edges.to_json(tmp_path / "edges.json", orient="records")
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress(EDGES_CSV.encode()))
    write_workbook(tmp_path / "edges.xlsx", [["My edges"], header, *rows])

    assert_is_sample_graph(read_inputs(edges))
    for suffix in ("parquet", "json", "csv.gz", "xlsx"):
        assert_is_sample_graph(read_inputs(tmp_path / f"edges.{suffix}"))

    nodes = pd.DataFrame({"kind": ["x", "y", None]}, index=["007", "b", "c"])
    assert_is_sample_graph(read_inputs(edges, nodes))
    assert_is_sample_graph(read_inputs(edges, nodes.reset_index()))


@pytest.mark.parametrize(
    "suffix", ["csv", "csv.gz", "parquet", "xlsx", "json", "npz", "mtx", "gml", "graphml", "tgz", "nt"]
)
def test_missing_or_corrupt_file_raises_input_error_with_its_name(read_inputs, tmp_path, suffix):
    path = tmp_path / f"invalid.{suffix}"
    with pytest.raises(InputError, match=path.name):
        read_inputs(path)
    path.write_bytes(bytes(range(255, 0, -1)))
    with pytest.raises(InputError, match=path.name):
        read_inputs(path)


def test_pickled_array_in_npz_is_not_loaded(read_inputs, tmp_path):
    np.savez(tmp_path / "graph.npz", edges=np.array([[print]], dtype=object))
    with pytest.raises(InputError, match="allow_pickle"):
        read_inputs(tmp_path / "graph.npz")
