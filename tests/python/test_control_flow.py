"""Branches, loops, functions, sequences and optionals, beyond the cases that come with onnx."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from text_models import assert_equal, counting, engine_of, function_of, parsed

import castiron


def fails(message):
    return pytest.raises(castiron.Error, match=message)


def test_branches_may_differ_in_size_but_not_in_rank():
    text = """g (bool c, float[n] x) => (float y) {{
        y = If(c) <then_branch = t () => (float a) {{ a = {} }}, else_branch = e () => (float x) {{}}> }}"""
    choose = function_of(text.format("Concat<axis=0>(x, x)"))
    assert_equal(choose(True, [1, 2]), [1, 2, 1, 2])
    assert_equal(choose(False, [1, 2]), [1, 2])
    with fails("layer 'y': .* a rank cannot depend on the run"):
        engine_of(text.format("Flatten(x)"))


def test_branches_may_differ_in_rank_if_the_layers_after_them_agree():
    """That is how PyTorch writes squeeze() of a free axis."""
    text = """g (float[2,n] x) => (float y) {{ s = Shape<start=1>(x) c = Equal(s, one)
        v = If(c) <then_branch = t () => (float a) {{ a = Squeeze(x, one) }},
                   else_branch = e () => (float x) {{}}> {} }}"""
    total = function_of(
        text.format("k = Add(v, ramp) y = ReduceSum<keepdims=0>(k)"), one=[1], ramp=counting(2)
    )
    assert [total([[1], [2]]), total([[1, 1], [2, 2]])] == [4, 8]
    pair = function_of(text.format("y = Concat<axis=0>(v, ramp)"), one=[1], ramp=counting(2))
    assert_equal(pair([[5], [6]]), [5, 6, 0, 1])
    with fails("layer 'y': concat needs operands of one rank"):
        pair([[1, 1], [2, 2]])


def test_a_branch_that_is_never_taken_may_hold_anything():
    choose = function_of(
        """g (float[2,1] x) => (float y) { s = Shape<start=1>(x) c = Equal(s, one)
           y = If(c) <then_branch = t () => (float a) { a = Squeeze(x, one) },
                      else_branch = e () => (float b) { b = MatMul(x, x) }> }""",
        one=[1],
    )
    assert_equal(choose([[1], [2]]), [1, 2])


def test_a_while_loop_holds_a_branch_and_sees_outer_names():
    collatz = function_of(
        """g (int64 n) => (int64[?] path) { go = Greater(n, one)
           last, path = Loop("", go, n) <body = b (i, c, int64 v) => (bool more, int64 w, int64 w) {
             r = Mod(v, two) odd = Equal(r, one)
             w = If(odd) <then_branch = t () => (int64 a) { m = Mul(v, three) a = Add(m, one) },
                          else_branch = e () => (int64 h) { h = Div(v, two) }>
             more = Greater(w, one) }> }""",
        one=1,
        two=2,
        three=3,
    )
    assert_equal(collatz(6), [3, 10, 5, 16, 8, 4, 2, 1])
    assert_equal(collatz(1), [])


def test_a_trip_count_alone_ignores_the_condition_and_carried_values_may_grow():
    double = function_of(
        """g (int64 n, float[1] x) => (float y) {
           y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] v) => (bool stop, float[?] w) {
             stop = Not(c) w = Concat<axis=0>(v, v) }> }"""
    )
    assert [double(n, [1]).size for n in (-1, 0, 3)] == [1, 1, 8]


def test_scan_outputs_must_keep_their_shape():
    ranges = function_of(
        """g (int64[n] sizes) => (int64 y) { y = Scan(sizes) <num_scan_inputs = 1,
           body = b (int64 size) => (int64[?] r) { r = Range(zero, size, one) }> }""",
        zero=0,
        one=1,
    )
    assert_equal(ranges([2, 2]), [[0, 1], [0, 1]])
    with fails("layer 'y': it joins tensors whose sizes on axis 0 range from 2 to 3"):
        ranges([2, 3])


RUNNING_SUM = (
    "body = b (float[?] s, float[?] v) => (float[?] t, float[?] u) { t = Add(s, v) u = Identity(t) }"
)


def test_scan_takes_any_axis_in_either_direction():
    scan = function_of(
        f"""g (float[2] s0, float[2,n] x) => (float y, float z) {{ y, z = Scan(s0, x) <num_scan_inputs = 1,
            scan_input_axes = [-1], scan_input_directions = [1], scan_output_axes = [1],
            scan_output_directions = [1], {RUNNING_SUM}> }}"""
    )
    assert_equal(scan([0, 10], counting(2, 3)), ([3, 22], [[3, 3, 2], [22, 19, 15]]))
    assert_equal(scan([0, 10], counting(2, 0)), ([0, 10], counting(2, 0)))


def test_scan_in_opset_8_gives_each_row_its_length():
    scan = function_of(
        f"""g (int64[2] n, float[2,1] s0, float[2,3,1] x) => (float y, float z) {{
            y, z = Scan(n, s0, x) <num_scan_inputs = 1, directions = [1], {RUNNING_SUM}> }}""",
        opset=8,
    )
    assert_equal(
        scan([3, 2], [[0], [0]], counting(2, 3, 1)), ([[3], [7]], [[[2], [3], [3]], [[4], [7], [0]]])
    )
    with fails("layer 'y': a row has the length 4, but there are only 3 steps"):
        scan([3, 4], [[0], [0]], counting(2, 3, 1))


LOCAL = '<domain: "local", opset_import: ["" : 19, "local" : 1]>'


def test_functions_nest_and_pass_attributes_on():
    call = function_of(
        f"""g (float[1] x) => (float a, float b, float c) {{
              a = local.twice<slope = 0.5>(x) b = local.twice(x) c = local.leaky(x) }}
            {LOCAL} twice <slope: float = 0.25> (x, high) => (y) {{
              h = local.leaky<rate: float = @slope>(x) k = local.leaky<rate: float = @slope>(h)
              y = Clip(k, "", high) }}
            {LOCAL} leaky <rate> (x) => (y) {{ y = LeakyRelu<alpha: float = @rate>(x) }}"""
    )
    assert_equal(call([-16]), ([-4], [-1], [-0.16]))


def test_faults_in_functions_are_explained():
    caller = f"g (float[2] x) => (float y) {{ y = local.f(x) }} {LOCAL} f (a) => (b)"
    with fails("layer 'y/b': the function local.f calls itself"):
        engine_of(caller + "{ b = local.f(a) }")
    with fails("unsupported operator:\n  Frobnicate in layer 'b'"):
        engine_of(caller + "{ b = Frobnicate(a) }")
    with fails("layer 'y/b' reads 'x', which nothing in the model produces"):
        engine_of(caller + "{ b = Neg(x) }")


def test_a_sequence_is_edited_at_positions_that_are_inputs():
    edit = function_of(
        """g (seq(float[?]) s, float[n] x, int64 i, int64 j, int64 k) => (seq(float[?]) u, float y) {
           t = SequenceInsert(s, x, i) u = SequenceErase(t, j) y = SequenceAt(u, k) }"""
    )
    given = ([1], [], [2, 3])
    assert_equal(edit(given, [7, 8], 1, -1, 1), (([1], [7, 8], []), [7, 8]))
    assert_equal(edit(given, [7, 8], 3, 0, -2), (([], [2, 3], [7, 8]), [2, 3]))
    with fails("layer 't': position -4 is outside a sequence of 3 tensors"):
        edit(given, [7], -4, 0, 0)
    with fails(r"input 's' must hold tensors of shape \[any\]"):
        edit(([[1]],), [7], 0, 0, 0)


def test_the_rank_of_a_sequence_can_be_given():
    text = "g (seq(float[]) s) => (float y) { y = ConcatFromSequence<axis=1>(s) }"
    with fails("layer 'y': the tensors in its sequence are not known to have one rank"):
        engine_of(text)
    join = function_of(text, shapes={"s": ("rows", "columns")})
    assert_equal(join(([[1], [2]], [[3, 4], [5, 6]])), [[1, 3, 4], [2, 5, 6]])
    with fails("layer 'y': its sequence is empty"):
        join(())
    with fails("sizes on axis 0 range from 1 to 2, but must be equal"):
        join(([[1], [2]], [[3, 4]]))


def test_splitting_a_free_axis():
    split = function_of(
        """g (float[2,n] x, int64 size, int64[k] sizes) => (seq(float) a, seq(float) b, float c) {
           a = SplitToSequence<axis=1>(x, size) b = SplitToSequence<axis=-1>(x, sizes)
           columns = SplitToSequence<axis=1, keepdims=0>(x) c = ConcatFromSequence<axis=0>(columns) }"""
    )
    x = counting(2, 5)
    assert_equal(
        split(x, 2, [1, 0, 4]), (tuple(np.hsplit(x, [2, 4])), tuple(np.hsplit(x, [1, 1])), x.T.ravel())
    )
    with fails("layer 'b': its parts add up to 4, but axis 1 has size 5"):
        split(x, 2, [4])


def test_a_loop_appends_under_a_condition():
    evens = function_of(
        """g (int64 n, seq(int64) s) => (seq(int64) y) {
           y = Loop(n, "", s) <body = b (int64 i, bool c, seq(int64) t) => (bool c, seq(int64) u) {
             r = Mod(i, two) odd = Cast<to=9>(r)
             u = If(odd) <then_branch = k () => (seq(int64) same) { same = Identity(t) },
                          else_branch = e () => (seq(int64) more) { more = SequenceInsert(t, i) }> }> }""",
        two=2,
    )
    assert_equal(evens(5, (9,)), (9, 0, 2, 4))
    assert_equal(evens(0, ()), ())


@pytest.mark.parametrize("is_known", [False, True])
def test_a_loop_reads_the_sequence_that_it_extends(is_known):
    fibonacci = function_of(
        f"""g ({"" if is_known else "int64 n"}) => (int64 y) {{ s = SequenceConstruct(one, one)
            all = Loop(n, "", s) <body = b (int64 i, bool c, seq(int64) t) => (bool c, seq(int64) u) {{
              p = SequenceAt(t, i) q = SequenceAt(t, last) v = Add(p, q) u = SequenceInsert(t, v) }}>
            y = ConcatFromSequence<axis=0, new_axis=1>(all) }}""",
        **{"one": 1, "last": -1} | ({"n": 4} if is_known else {}),
    )
    assert_equal(fibonacci() if is_known else fibonacci(4), [1, 1, 2, 3, 5, 8])


def test_an_optional_input_may_be_empty():
    text = """g (optional(float[n]) bias, float[n] x) => (float y) {{ has = OptionalHasElement(bias)
        y = If({}) <then_branch = t () => (float a) {{ b = OptionalGetElement(bias) a = Add(x, b) }},
                    else_branch = e () => (float x) {{}}> }}"""
    add = function_of(text.format("has"))
    assert_equal(add([10, 20], [1, 2]), [11, 22])
    assert_equal(add(None, [1, 2]), [1, 2])
    with fails("layer 'b': its input is an optional that is empty"):
        function_of(text.format("always"), always=True)(None, [1])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]], [1, 6]])
def test_a_sparse_initializer(indices):
    model = parsed("g () => (float y) { y = Identity(w) }")
    parts = numpy_helper.from_array(np.float32([7, 8]), "w"), numpy_helper.from_array(np.int64(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 3]))
    if indices == [1, 6]:
        with fails(r"tensor 'w' is sparse, but its indices do not place its values in shape \[2, 3\]"):
            castiron.compile(model)
    else:
        assert_equal(castiron.compile(model, target="native").run({})["y"], [[0, 7, 0], [0, 0, 8]])
