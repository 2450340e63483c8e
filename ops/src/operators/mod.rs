//! Operators: their arguments, shape rules and declared accesses.
//!
//! An operator is a type that implements [`Operator`], and a [`Declaration`] that names it. A
//! [`Registry`] builds an [`Op`] from a name and [`Arguments`]; nets and tensors run that on their
//! blobs. Another crate adds an operator exactly as this one does:
//!
//! ```
//! use varflow_ops::array::{Array, Blob, DType};
//! use varflow_ops::operators::*;
//!
//! struct Shift(f32);
//!
//! impl Operator for Shift {
//!     fn infer(&self, inputs: &Inputs, outputs: &mut OutputTypes) -> Result<()> {
//!         outputs.set(0, DType::F32, inputs.shape_of(0, DType::F32)?);
//!         Ok(())
//!     }
//!
//!     fn run(&self, inputs: &Inputs, outputs: &mut Outputs) -> Result<()> {
//!         for (y, x) in outputs.slice::<f32>(0)?.iter_mut().zip(inputs.slice::<f32>(0)?) {
//!             *y = x + self.0;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let mut registry = Registry::with_builtins();
//! registry.add(
//!     Declaration::new("Shift", |args| Ok(Shift(args.get("by")?)))
//!         .doc("Adds a constant.")
//!         .signature("X -> Y")
//!         .argument("by", 1.0, "The constant.")
//!         .in_place(0, 0, InPlace::Allowed)
//!         .pure(),
//! );
//!
//! let shift = registry.build("Shift", Arguments::new().with("by", 2.0), 1, 1)?;
//! let mut x = Blob::from(Array::from_slice([2], &[1.0f32, 2.0])?);
//! shift.run(&[Input::Output(0)], &mut [&mut x], None)?;
//! assert_eq!(x.as_array().unwrap().as_slice::<f32>()?, [3.0, 4.0]);
//! # Ok::<(), OpError>(())
//! ```

mod framework;
#[cfg(test)]
mod reference;
#[cfg(test)]
pub(crate) mod testing;

mod arithmetic;
mod broadcasting;
mod cast;
mod cells;
mod combine;
mod concat;
mod conv;
mod counters;
mod cuda;
mod dropout;
mod fc;
mod fill;
pub(crate) mod fused;
mod gather;
mod image;
mod integers;
mod learning_rate;
mod logic;
mod loss;
mod matmul;
mod normalization;
mod optimizers;
mod pool;
mod prelu;
mod rank;
mod rearrange;
mod reduce;
mod reshape;
mod segments;
mod softmax;
mod unary;
mod window;

pub use framework::*;
pub(crate) use image::switch_order;

/// Every family of built-in operators, under its heading in the reference.
const FAMILIES: &[(&str, Declare)] = &[
    ("Convolution", conv::declare),
    ("Pooling", pool::declare),
    ("Fully connected layers", fc::declare),
    ("Matrix products", matmul::declare),
    ("Normalisation", normalization::declare),
    ("Images", image::declare),
    ("Recurrent cells", cells::declare),
    ("Elementwise functions", unary::declare),
    ("Arithmetic", arithmetic::declare),
    ("Combinations", combine::declare),
    ("Learnt activations", prelu::declare),
    ("Comparisons and logic", logic::declare),
    ("Conversion", cast::declare),
    ("Reductions", reduce::declare),
    ("Ranking", rank::declare),
    ("Shapes and copies", reshape::declare),
    ("Joining and cutting", concat::declare),
    ("Rearranging", rearrange::declare),
    ("Gathering and scattering", gather::declare),
    ("Bags of rows", segments::declare),
    ("Fills", fill::declare),
    ("Softmax", softmax::declare),
    ("Losses", loss::declare),
    ("Dropout", dropout::declare),
    ("Optimisers", optimizers::declare),
    ("Learning rates", learning_rate::declare),
    ("Counters", counters::declare),
];

type Declare = fn(&mut Registry);
