import gzip

import pytest

from diastole.dsa.cost.macros import tile
from diastole.dsa.cost.technology_file import load_technology
from diastole.dsa.errors import UserError
from diastole.rtl.synthesis.cells import default_cells, truth_table
from diastole.rtl.synthesis.flow import cell_library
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
    library = cell_library(tmp_path / "toy.lib.gz")
    assert [gate.name for gate in library.gates] == ["inv", "buf", "nand"]
    inverter = library.gates[0]
    assert (inverter.area_um2, inverter.pins[0].load_pf, inverter.leakage_uw) == (2, 0.001, 3)
    assert inverter.delay_ns(0, 0.005) == pytest.approx(0.035)
    assert inverter.delay_ns(0.1, 0.005) == pytest.approx(0.099, rel=1e-3)
    assert (library.flip_flop.area_um2, library.flip_flop.pins[1].load_pf) == (20, 0.005)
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
        cell_library(tmp_path / "bad.lib")


def test_the_built_in_cells_are_those_of_the_default_library(shared):
    library = cell_library(shared / "pdk/ihp-sg13g2/sg13g2_stdcell_typ_1p20V_25C.lib")
    assert library == default_cells()
    assert (library.flip_flop.area_um2, library.gates[0].area_um2) == (48.9888, 5.4432)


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


@pytest.mark.parametrize(
    ("function", "table"),
    [("!(A B)", 0b0111), ("(A&!B)|(A' B)", 0b0110), ("A^B+A*B", 0b1110), ("!A+(B)", 0b1101)],
)
def test_a_function_is_read_with_libertys_precedence(function, table):
    assert truth_table(function, ("A", "B")) == table


def test_cells_may_be_spread_over_files_with_power_for_each_rail(tmp_path):
    head, _, cells = CELLS.partition("  cell (inv)")
    gates, _, flip_flop = f"cell (inv){cells}".partition("  cell (dff)")
    rails = "".join(
        f'leakage_power () {{ when : "{when}"; related_pg_pin : {rail}; value : {value}; }}'
        for when, rail, value in (
            ("D", "VDD", 6),
            ("D", "VSS", 0),
            ("!D", "VDD", 2),
            ("!D", "VSS", 0),
        )
    )
    inverting = flip_flop.replace('next_state : "D"; }', f'next_state : "!D"; }} {rails}')
    (tmp_path / "gates.lib").write_text(f"{head}{gates}}}")
    (tmp_path / "registers.lib").write_text(f"{head}cell (dff){inverting}")
    with pytest.raises(UserError, match="no usable rising-edge"):
        cell_library(tmp_path / "gates.lib")
    library = cell_library(tmp_path)
    assert library == cell_library(sorted(tmp_path.iterdir()))
    assert (library.flip_flop.function, library.flip_flop.leakage_uw) == ("!D", 4)


def test_a_macros_minimum_period_and_falling_edge_bound_the_clock(shared):
    macros = read_macros(shared / "pdk/sky130/sram")
    assert max(macro.min_period_ns for macro in macros) == pytest.approx(1.96, abs=0.005)
    tiling = tile(macros, 512, 32, 2)
    assert tiling.period_ns(0) == pytest.approx(1.96, abs=0.005)
    assert tiling.period_ns(1) == 2 * (tiling.access_ns + 1)


def test_two_ports_may_share_a_clock(shared):
    macros = read_macros(shared / "pdk/asap7/sram")
    assert [macro.ports for macro in macros] == [2 if "_dp_" in m.name else 1 for m in macros]
