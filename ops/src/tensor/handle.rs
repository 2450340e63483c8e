//! The handle: making tensors, and reading them.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use ndarray::{ArrayBase, ArrayD, Data, Dimension};
use varflow::{Queue, Var};

use super::known::KnownType;
use super::{Result, TensorError};
use crate::array::{Array, ArrayError, ArrayType, Blob, DType, Device, Element, Shape};

/// A handle on an array that an engine computes. See the [module](super) for a guide.
///
/// Calls that compute push an operation and return; calls that read wait for the writes pushed
/// before them. Clones share the storage, and any thread may use them.
#[derive(Clone)]
pub struct Tensor(Arc<Shared>);

struct Shared {
    var: Var<Blob>,
    engine: Queue<'static>,
    known: KnownType,
    device: Device,
}

impl Tensor {
    /// Moves `array` onto an engine.
    pub fn new(engine: &Queue<'static>, array: Array) -> Self {
        let known = KnownType::default();
        known.learn(0, array.ty());
        Self::of(engine.clone(), engine.var(array.into()), known, Device::Cpu)
    }

    /// A copy of `values`, which are in row-major order.
    pub fn from_slice<T: Element>(
        engine: &Queue<'static>,
        shape: impl Into<Shape>,
        values: &[T],
    ) -> Result<Self> {
        Ok(Self::new(engine, Array::from_slice(shape, values)?))
    }

    /// A copy of an `ndarray` array of any memory order.
    pub fn from_ndarray<T: Element>(
        engine: &Queue<'static>,
        array: &ArrayBase<impl Data<Elem = T>, impl Dimension>,
    ) -> Result<Self> {
        Ok(Self::new(engine, Array::from_ndarray(array)?))
    }

    /// A tensor in which every element is `value`.
    pub fn full<T: Element>(
        engine: &Queue<'static>,
        shape: impl Into<Shape>,
        value: T,
    ) -> Result<Self> {
        Ok(Self::new(engine, Array::full(shape, value)?))
    }

    /// A `float32` tensor of zeros.
    pub fn zeros(engine: &Queue<'static>, shape: impl Into<Shape>) -> Result<Self> {
        Self::full(engine, shape, 0f32)
    }

    /// A handle on a variable that exists, such as a workspace's blob. Nothing is copied.
    pub fn from_var(var: Var<Blob>) -> Self {
        Self::of(var.engine(), var, KnownType::default(), Device::Cpu)
    }

    /// A tensor that the next push will write.
    pub(super) fn unset(engine: &Queue<'static>, device: Device) -> Self {
        Self::of(engine.clone(), engine.var(Blob::Unset), KnownType::default(), device)
    }

    /// Where the operators that write this tensor run; see [`to_device`](Self::to_device).
    pub fn device(&self) -> Device {
        self.0.device
    }

    #[inline]
    fn of(engine: Queue<'static>, var: Var<Blob>, known: KnownType, device: Device) -> Self {
        Self(Arc::new(Shared { var, engine, known, device }))
    }

    /// The variable, to name in pushes of one's own.
    pub fn var(&self) -> &Var<Blob> {
        &self.0.var
    }

    /// The engine that holds this tensor, and whatever is computed from it.
    pub fn engine(&self) -> &Queue<'static> {
        &self.0.engine
    }

    /// The element type and shape, if they are known without waiting. They are not after a write by
    /// a net or a plain push, or where they depend on values.
    pub fn known_type(&self) -> Option<ArrayType> {
        self.latest_type().map(Cow::into_owned)
    }

    #[inline]
    pub(super) fn latest_type(&self) -> Option<Cow<'_, ArrayType>> {
        self.0.known.at(self.var().version())
    }

    #[inline]
    pub(super) fn learn_type(&self, version: u64, ty: &ArrayType) {
        self.0.known.learn(version, ty);
    }

    /// The dimensions. This waits only if they are not [known](Self::known_type).
    #[track_caller]
    pub fn shape(&self) -> Result<Shape> {
        Ok(self.ty()?.shape)
    }

    /// The element type. This waits only if it is not [known](Self::known_type).
    #[track_caller]
    pub fn dtype(&self) -> Result<DType> {
        Ok(self.ty()?.dtype)
    }

    #[track_caller]
    fn ty(&self) -> Result<ArrayType> {
        if let Some(ty) = self.known_type() {
            return Ok(ty);
        }
        // If a write slips in after this, the version is stale and the type is never used.
        let version = self.var().version();
        let ty = self.var().with(|blob| blob.ty().cloned())?.ok_or(TensorError::NotAnArray)?;
        self.learn_type(version, &ty);
        Ok(ty)
    }

    /// Waits for the value, or gives the failure that prevented it.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        Ok(self.var().wait()?)
    }

    /// Waits for the value, and lends it to `look`.
    #[track_caller]
    pub fn with<R: Send>(&self, look: impl FnOnce(&Array) -> R + Send) -> Result<R> {
        self.var()
            .with(|blob| blob.try_array().map(|array| array.map(look)))??
            .ok_or(TensorError::NotAnArray)
    }

    /// Waits for the value, and copies it.
    #[track_caller]
    pub fn to_array(&self) -> Result<Array> {
        Ok(self.with(Array::try_clone)??)
    }

    /// Waits for the elements, which must be of type `T`, and copies them in row-major order.
    #[track_caller]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        Ok(self.with(|array| array.as_slice().map(<[T]>::to_vec))??)
    }

    /// Waits for the elements, which must be of type `T`, and copies them.
    #[track_caller]
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        Ok(self.with(Array::to_ndarray)??)
    }

    /// Waits for the only element, which must be of type `T`.
    #[track_caller]
    pub fn item<T: Element>(&self) -> Result<T> {
        Ok(self.with(|array| match array.as_slice()? {
            &[only] => Ok(only),
            all => Err(ArrayError::WrongLength { elements: all.len(), shape: Box::default() }),
        })??)
    }
}

/// Shows the type where it is known, and never waits.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known_type() {
            Some(ty) => write!(f, "Tensor({ty})"),
            None => f.write_str("Tensor(?)"),
        }
    }
}
