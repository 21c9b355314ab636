import gzip

import pytest

from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.cells import default_cells, read_cells
from diastole.rtl.synthesis.srams import read_macros

# In ps, fF and µW, with the load as the first axis: none of them as in the default library.
CELLS = r"""
/* A comment with { a brace */
library ("toy") {
  time_unit : "1ps"; capacitive_load_unit (1, ff); leakage_power_unit : 1uW
  nom_voltage : 2; // no semicolon above
  lu_table_template (line) {
    variable_1 : total_output_net_capacitance; variable_2 : input_net_transition;
    index_1 ("0, 10"); index_2 ("0, 100");
  }
  cell (inv) { area : 2; cell_leakage_power : 3; pin (A) { direction : input; capacitance : 1; }
    pin (Y) { direction : output; function : "A'"; TIMING } }
  cell (big_inv) { area : 9; pin (A) { direction : input; }
    pin (Y) { direction : output; function : "A'"; TIMING } }
  cell (buf) { area : 3; pin (A) { direction : input; }
    pin (Y) { direction : output; function : "A"; TIMING } }
  cell (nand) { area : 4; pin (A) { direction : input; } pin (B) { direction : input; }
    pin (Y) { direction : output; function : "(A B)'"; TIMING } }
  cell (banned) { area : 1; dont_use : true;
    pin (A) { direction : input; } pin (B) { direction : input; }
    pin (Y) { direction : output; function : "A|B"; TIMING } }
  cell (dff) { area : 20; ff (IQ, IQN) { clocked_on : "CK"; next_state : "D"; }
    pin (CK) { direction : input; capacitance : 5; } pin (D) { direction : input; }
    pin (Q) { direction : output; function : "IQ"; TIMING } }
}
""".replace("TIMING", 'timing () { cell_rise (line) { values ("20, 99", \\\n "50, 99"); } }')


def test_units_and_axes_follow_the_file(tmp_path):
    (tmp_path / "toy.lib.gz").write_bytes(gzip.compress(CELLS.encode()))
    library = read_cells(tmp_path / "toy.lib.gz")
    assert [gate.name for gate in library.gates] == ["inv", "buf", "nand"]
    inverter = library.inverter
    assert (inverter.area_um2, inverter.input_pf, inverter.leakage_uw) == (2, 0.001, 3)
    assert (inverter.delay_ns, inverter.ns_per_pf) == (0.02, 3)
    assert (library.flip_flop.area_um2, library.clock_pj) == (20, 0.005 * 2**2)
    assert "OUTPUT=(A*B)';" in library.genlib()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no `library` group"),
        ("\x00\x01 binary", ":1: cannot read"),
        (CELLS[: CELLS.index("cell (buf)")], "truncated"),
        (CELLS + "}", "cannot read '}'"),
        (CELLS.replace("area : 4", "area : four"), r":\d+: in cell \(nand\), area is not a number"),
        (CELLS.replace('"1ps"', '"1 mile"'), "time_unit is '1mile'"),
        (CELLS.replace('"50, 99"', '"50"'), "does not match the indices"),
        (CELLS.replace('"0, 10"', '"0, 0"'), "an index does not rise"),
        (CELLS.replace('clocked_on : "CK"', 'clocked_on : "!CK"'), "no usable rising-edge"),
        ("a () {" * 5000, "cannot read"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_library_is_refused_with_its_place(tmp_path, text, message):
    (tmp_path / "bad.lib").write_text(text)
    with pytest.raises(UserError, match=rf"bad\.lib.*{message}"):
        read_cells(tmp_path / "bad.lib")


def test_the_built_in_cells_are_those_of_the_default_library(shared):
    library = read_cells(shared / "pdk/ihp-sg13g2/sg13g2_stdcell_typ_1p20V_25C.lib")
    assert library == default_cells()
    assert (library.flip_flop.area_um2, library.inverter.area_um2) == (48.9888, 5.4432)


def test_macros_have_the_figures_printed_in_their_files(shared):
    macros = read_macros(shared / "pdk/ihp-sg13g2/sram")
    by_name = {macro.name: macro for macro in macros}
    dual = by_name["RM_IHPSG13_2P_512x32_c2_bm_bist"]
    assert len(macros) == 28
    assert (dual.words, dual.bits, dual.ports, dual.mask_bits) == (512, 32, 2, 1)
    assert (dual.area_um2, dual.read_pj, dual.write_pj) == pytest.approx(
        (150650.1373, 36.0099, 42.3165), rel=1e-4
    )
    single = by_name["RM_IHPSG13_1P_8192x32_c4"]
    assert (single.words, single.ports, single.mask_bits) == (8192, 1, 0)
    assert macros == load_technology().macros


def test_a_folder_without_srams_is_refused(tmp_path):
    (tmp_path / "toy.lib").write_text(CELLS)
    with pytest.raises(UserError, match="found no SRAM"):
        read_macros(tmp_path)
    with pytest.raises(UserError, match="no such folder"):
        read_macros(tmp_path / "absent")
