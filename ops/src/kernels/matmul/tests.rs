use super::*;
use crate::kernels::block::Finish;
use crate::kernels::simd::on_each_instruction_set;
use crate::kernels::testing::{assert_near, noise};

fn reference(left: &[f32], right: &[f32], (rows, cols, depth): (usize, usize, usize)) -> Vec<f32> {
    let element = |row: usize, col: usize| {
        (0..depth).map(|k| f64::from(left[row * depth + k] * right[k * cols + col])).sum::<f64>()
            as f32
    };
    (0..rows * cols).map(|index| element(index / cols, index % cols)).collect()
}

fn transposed(values: &[f32], rows: usize, cols: usize) -> Vec<f32> {
    (0..rows * cols).map(|index| values[index % rows * cols + index / rows]).collect()
}

#[test]
fn every_route_gives_the_same_bits() {
    let mut shapes = vec![
        (130, 70, 400),
        (3, 300, 800),
        (1, 300, 400),
        (64, 9, 100),
        (31, 200, 5),
        (4, 3, 0),
        (100, 290, 9),
        (250, 100, 30),
        (5, 700, 90),
        (1, 1000, 70),
        (25, 20, 900),
    ];
    shapes.extend(
        (1..=13).flat_map(|rows| [2, 7, 8, 20, 33, 48, 64, 77].map(|cols| (rows, cols, 19))),
    );
    on_each_instruction_set(|| {
        for &shape @ (rows, cols, depth) in &shapes {
            let (a, b) = (noise(rows * depth, 1), noise(depth * cols, 2));
            let (a_stored, b_stored) = (transposed(&a, rows, depth), transposed(&b, depth, cols));
            let lefts =
                [Matrix::new(&a, rows, depth), Matrix::new(&a_stored, depth, rows).transposed()];
            let (plain, flipped) =
                (Matrix::new(&b, depth, cols), Matrix::new(&b_stored, cols, depth));
            let packed = Packed::new(flipped.transposed()).unwrap();
            let rights =
                [Right::Packed(&packed), Right::Plain(plain), Right::Plain(flipped.transposed())];
            let products = lefts.map(|left| {
                rights.map(|right| {
                    let mut out = vec![f32::NAN; rows * cols];
                    multiply(left, right, Block::new(&mut out, cols)).unwrap();
                    out
                })
            });
            assert_near(&products[0][0], &reference(&a, &b, shape), 1e-4, shape);
            for other in products.as_flattened() {
                assert_near(other, &products[0][0], if rows == 1 { 1e-4 } else { 0.0 }, shape);
            }
        }
    });
}

#[test]
fn a_batch_gives_the_bits_of_its_products() {
    on_each_instruction_set(|| {
        for (rows, cols, depth) in [(9, 9, 64), (24, 21, 40), (1, 50, 7), (2, 90, 60), (60, 5, 3)] {
            let (a, b) = (noise(3 * rows * depth, 1), noise(3 * depth * cols, 2));
            let left = Matrix::new(&a, rows, depth);
            for right in [Matrix::new(&b, depth, cols), Matrix::new(&b, cols, depth).transposed()] {
                let offsets = &|index| (index * rows * depth, (2 - index) * depth * cols);
                let [mut together, mut alone] = [(); 2].map(|()| vec![f32::NAN; 3 * rows * cols]);
                Batch { left, right, offsets }.multiply(Block::new(&mut together, cols)).unwrap();
                for (index, out) in alone.chunks_mut(rows * cols).enumerate() {
                    let right = Right::Plain(right.shifted(offsets(index).1));
                    multiply(left.shifted(offsets(index).0), right, Block::new(out, cols)).unwrap();
                }
                assert_eq!(together, alone, "{rows} × {cols} × {depth}");
            }
        }
    });
}

#[test]
fn finishing_touches_only_the_block() {
    on_each_instruction_set(|| {
        for shape @ (rows, cols, depth) in [(9, 21, 500), (16, 100, 30), (7, 1, 70)] {
            let (a, b) = (noise(rows * depth, 1), noise(depth * cols, 2));
            let (scale, bias, residual) = (noise(cols, 3), noise(cols, 4), noise(rows * cols, 5));
            let (stride, product) = (cols + 5, reference(&a, &b, shape));
            let row_bias = noise(rows, 6);
            let finished = |index: usize| match (index / stride, (index % stride).wrapping_sub(2)) {
                (row, col) if col < cols => {
                    let at = row * cols + col;
                    (product[at] * scale[col] + bias[col] + row_bias[row] + residual[at])
                        .clamp(0.0, 2.0)
                }
                _ => -7.0,
            };
            let expected: Vec<_> = (0..rows * stride).map(finished).collect();

            let stored = transposed(&b, depth, cols);
            let right = Matrix::new(&stored, cols, depth).transposed();
            let (scale, bias, residual) = (Some(&*scale), Some(&*bias), Some((&*residual, cols)));
            let (row_bias, clamp) = (Some(&*row_bias), Some((0.0, 2.0)));
            let finish = Finish { scale, bias, row_bias, residual, clamp };
            for right in [Right::Plain(right), Right::Packed(&Packed::new(right).unwrap())] {
                let mut out = vec![-7.0; rows * stride];
                let mut whole = Block::new(&mut out, stride);
                let part = whole.part(0..rows, 2..2 + cols).finished_by(finish);
                multiply(Matrix::new(&a, rows, depth), right, part).unwrap();
                assert_near(&out, &expected, 1e-4, shape);
            }
        }
    });
}

#[test]
fn copies_transpose() {
    on_each_instruction_set(|| {
        for (rows, cols) in [(1, 1), (3, 50), (8, 8), (9, 17), (70, 300), (300, 5)] {
            let (values, mut out) = (noise(rows * cols, 1), vec![0.0; rows * cols]);
            copy(Matrix::new(&values, rows, cols).transposed(), Block::new(&mut out, rows))
                .unwrap();
            assert_eq!(out, transposed(&values, rows, cols), "{rows} × {cols}");
        }
    });
}
