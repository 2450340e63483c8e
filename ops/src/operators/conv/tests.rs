use crate::operators::testing::*;

fn line(name: &'static str) -> Case {
    case(name).arg("kernels", [2]).inputs([f32s([1, 1, 4], 1..=4), f32s([1, 1, 2], [1, 10])])
}

#[test]
fn windows() {
    line("Conv1D").gives([f32s([1, 1, 3], [21, 32, 43])]);
    line("Conv").input(f32s([1], [100])).arg("strides", [2]).gives([f32s([1, 1, 2], [121, 143])]);
    line("Conv").arg("dilations", [2]).arg("pads", [1, 0]).gives([f32s([1, 1, 3], [20, 31, 42])]);
    line("Conv").arg("legacy_pad", 2).gives([f32s([1, 1, 4], [21, 32, 43, 4])]);
    let overhanging = line("Conv").arg("legacy_pad", 1).arg("dilations", [4]).arg("strides", [2]);
    overhanging.gives([f32s([1, 1, 1], [1])]);
    line("ConvTranspose").gives([f32s([1, 1, 5], [1, 12, 23, 34, 40])]);
    let spread = line("ConvTranspose").arg("strides", [2]).arg("pads", [3, 0]).arg("adjs", [1]);
    spread.input(f32s([1], [100])).gives([f32s([1, 1, 6], [120, 103, 130, 104, 140, 100])]);
}

#[test]
fn layouts_and_groups() {
    let conv = || case("Conv").arg("kernel", 1).input(f32s([1, 2, 1, 2], 1..=4));
    conv().input(f32s([1, 2, 1, 1], [1, 10])).gives([f32s([1, 1, 1, 2], [31, 42])]);
    conv()
        .arg("order", "NHWC")
        .input(f32s([1, 1, 1, 2], [1, 10]))
        .gives([f32s([1, 2, 1, 1], [21, 43])]);
    conv()
        .arg("group", 2)
        .input(f32s([2, 1, 1, 1], [1, 10]))
        .gives([f32s([1, 2, 1, 2], [1, 2, 30, 40])]);
    case("Conv")
        .arg("kernel", 1)
        .inputs([zeros([0, 2, 3, 3]), zeros([4, 2, 1, 1])])
        .gives([zeros([0, 4, 3, 3])]);
}

#[test]
fn gradients() {
    let (dw, db, dx) =
        (|| f32s([1, 1, 2], [7, 10]), || f32s([1], [3]), || f32s([1, 1, 4], [1, 10, 2, 20]));
    let gradient = || line("ConvGradient").input(f32s([1, 1, 3], [1, 0, 2]));
    gradient().gives([dw(), db(), dx()]);
    gradient().gives([dw(), db()]);
    gradient().arg("no_bias", true).gives([dw(), dx()]);
    gradient().fails("asks for 2 or 3 outputs");
    gradient().arg("no_bias", true).arg("strides", [2]).fails("must have the shape [1, 1, 2]");
    line("ConvTransposeGradient").input(f32s([1, 1, 5], [1, 0, 2, 0, 0])).gives([
        f32s([1, 1, 2], [7, 4]),
        db(),
        f32s([1, 1, 4], [1, 20, 2, 0]),
    ]);
}

#[test]
fn bad_shapes() {
    let conv =
        |x: [usize; 4], w: [usize; 4]| case("Conv").arg("kernel", 3).inputs([zeros(x), zeros(w)]);
    conv([1, 3, 5, 5], [4, 2, 3, 3]).fails("the input has 3 channels");
    conv([1, 2, 5, 5], [4, 2, 2, 2]).fails("must be the filter's size");
    conv([1, 2, 2, 5], [4, 2, 3, 3]).fails("does not fit");
    conv([1, 2, 5, 5], [3, 1, 3, 3]).arg("group", 2).fails("does not make 2 group");
    conv([1, 0, 5, 5], [3, 0, 3, 3]).fails("does not make 1 group");
    conv([1, 2, 5, 5], [4, 2, 3, 3]).arg("group", 0).fails("must be positive");
    conv([1, 2, 5, 5], [4, 2, 3, 3]).input(zeros([3])).fails("must have the shape [4]");
    conv([1, 2, 5, 5], [4, 2, 3, 3]).arg("pad", i32::MAX).fails("beyond the limit");
    conv([1, 2, 5, 5], [4, 2, 3, 3])
        .arg("pad", i32::MAX)
        .arg("stride", i32::MAX)
        .fails("beyond the limit");
    line("ConvTranspose").arg("pads", [3, 2]).fails("does not fit");
    line("ConvTranspose").arg("adjs", [2]).fails("must not exceed the stride");
}
