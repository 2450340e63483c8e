//! Names for engine variables.

mod binding;
mod files;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use varflow::{ErrorKind, Queue, Var};

use super::lower::AliasPair;
use super::observer::{Audience, Observers};
use super::{Attachment, CompileOptions, Device, Net, NetDef, NetError, Observer, compiler};
use crate::array::{Array, Blob};
use crate::tensor::Tensor;

/// How many bytes may wait to be fed to one blob before feeding it waits too.
const FEED_AHEAD_BYTES: u64 = 64 << 20;

/// Named blobs, each an engine variable, and the place where nets are compiled. Clones share it,
/// and any thread may use it.
///
/// ```
/// use varflow_ops::array::Array;
/// use varflow_ops::net::{NetDef, Workspace};
///
/// let engine = varflow::default_engine()?;
/// let workspace = Workspace::new(&engine);
/// workspace.feed("x", Array::from_slice([2], &[-1.0f32, 2.0])?);
///
/// let mut def = NetDef::new("rectify");
/// def.add("Relu", &["x"], &["y"]);
/// workspace.compile(def)?.run()?;
/// assert_eq!(workspace.fetch("y")?.as_slice::<f32>()?, [0.0, 2.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Workspace(Arc<Inner>);

struct Inner {
    engine: Queue<'static>,
    parent: Option<Workspace>,
    entries: Mutex<HashMap<Arc<str>, Entry>>,
    /// Rises, under the lock of `entries`, whenever a name comes to mean something else. A net that
    /// sees it changed takes that lock, so it publishes nothing itself.
    generation: AtomicU64,
    aliases: Mutex<BTreeSet<AliasPair>>,
    observers: Observers,
}

#[derive(Clone, Default)]
struct Entry {
    var: Option<Var<Blob>>,
    /// The last net to write the name kept its value elsewhere, so `var` is empty.
    is_discarded: bool,
    /// Some net reads the value that it has before a run.
    is_read: bool,
}

impl Entry {
    fn current(&self) -> Option<&Var<Blob>> {
        self.var.as_ref().filter(|_| !self.is_discarded)
    }
}

impl Workspace {
    /// An empty workspace. It does not keep the engine's workers alive.
    pub fn new(engine: &Queue<'static>) -> Self {
        Self::with_parent(engine, None)
    }

    /// A workspace that sees this one's blobs, such as weights, without copying them. What is fed
    /// to it, and what its nets write before they read, is its own. So several children can run one
    /// model side by side.
    pub fn child(&self) -> Self {
        Self::with_parent(self.engine(), Some(self.clone()))
    }

    fn with_parent(engine: &Queue<'static>, parent: Option<Self>) -> Self {
        Self(Arc::new(Inner {
            engine: engine.clone(),
            parent,
            entries: Mutex::default(),
            generation: AtomicU64::new(0),
            aliases: Mutex::default(),
            observers: Observers::default(),
        }))
    }

    /// The engine that holds the blobs.
    pub fn engine(&self) -> &Queue<'static> {
        &self.0.engine
    }

    /// This workspace, then its parent, and so on.
    fn lineage(&self) -> impl Iterator<Item = &Inner> {
        std::iter::successors(Some(&*self.0), |inner| Some(&*inner.parent.as_ref()?.0))
    }

    fn entry(&self, name: &str) -> Option<Entry> {
        self.lineage().find_map(|inner| inner.entries.lock().get(name).cloned())
    }

    /// Whether the name has been fed, bound, or written by a net that kept it.
    pub fn contains(&self, name: &str) -> bool {
        self.entry(name).is_some_and(|entry| entry.current().is_some())
    }

    /// The names that this workspace [contains](Self::contains), in order.
    pub fn names(&self) -> Vec<String> {
        let mut names = BTreeSet::new();
        self.lineage().for_each(|inner| names.extend(inner.entries.lock().keys().cloned()));
        names.iter().filter(|name| self.contains(name)).map(|name| name.to_string()).collect()
    }

    /// The variable of a blob, to push operations on. An unknown name gets one that holds nothing.
    pub fn var(&self, name: &str) -> Var<Blob> {
        let visible = self.entry(name).and_then(|entry| entry.current().cloned());
        visible.unwrap_or_else(|| self.own_var(name))
    }

    fn own_var(&self, name: &str) -> Var<Blob> {
        self.0.own_var(&mut self.0.entries.lock(), name)
    }

    /// Makes the name stand for `var`, without a copy, in all that is pushed from now on.
    ///
    /// # Errors
    /// If the variable belongs to another engine.
    pub fn bind(&self, name: &str, var: Var<Blob>) -> Result<(), NetError> {
        if !var.engine().same_engine(self.engine()) {
            return Err(NetError::Engine(ErrorKind::Foreign.into()));
        }
        let mut entries = self.0.entries.lock();
        let entry = entries.entry(name.into()).or_default();
        entry.is_discarded = false;
        let replaced = entry.var.replace(var);
        self.0.generation.fetch_add(1, Relaxed);
        // Dropping a last handle may run bodies.
        drop(entries);
        drop(replaced);
        Ok(())
    }

    /// The blob as a tensor, without a copy: later runs and feeds show through it.
    pub fn tensor(&self, name: &str) -> Tensor {
        Tensor::from_var(self.var(name))
    }

    /// [`bind`](Self::bind) for a tensor, which from now on shares its storage with the blob.
    pub fn bind_tensor(&self, name: &str, tensor: &Tensor) -> Result<(), NetError> {
        self.bind(name, tensor.var().clone())
    }

    /// Pushes a write of `value` to the blob, which clears any failure. It waits only if the engine
    /// has fallen far behind.
    pub fn feed(&self, name: &str, value: impl Into<Blob>) {
        self.overwrite(name, value.into());
        if self
            .lineage()
            .any(|inner| inner.aliases.lock().iter().flatten().any(|other| **other == *name))
        {
            let mut mirror = NetDef::default();
            mirror.add("Alias", &[name], &[name]);
            let options = CompileOptions { device: Some(Device::Cpu), ..CompileOptions::default() };
            self.compile_with(mirror, &options)
                .expect("an alias of a blob to itself is valid")
                .start();
        }
    }

    fn overwrite(&self, name: &str, value: Blob) {
        let (var, feeding) = (self.own_var(name), self.engine().group());
        let bytes = value.ty().and_then(|ty| ty.bytes().ok()).unwrap_or(0) as u64;
        let behind = var.version().saturating_sub(var.version_reached());
        self.engine().op("feed").group(&feeding).push(var.overwrite(), |blob| *blob = value);
        if behind.saturating_mul(bytes) > FEED_AHEAD_BYTES {
            // Inside a body this cannot wait, and after a shutdown the blob shows the failure.
            _ = feeding.wait();
        }
    }

    /// Waits for the writes to the blob pushed so far, and returns a copy of it.
    ///
    /// # Errors
    /// If the blob's last writer failed or was skipped, the error of the operator at fault.
    pub fn fetch(&self, name: &str) -> Result<Array, NetError> {
        let entry = self.entry(name).ok_or_else(|| NetError::NoSuchBlob(name.into()))?;
        entry.current().ok_or_else(|| NetError::Discarded(name.into()))?.with(
            |blob| match blob {
                Blob::Array(array) => Ok(array.try_clone()?),
                Blob::Device(array) => Ok(array.on_host()?.try_clone()?),
                Blob::Unset => Err(NetError::NoSuchBlob(name.into())),
                Blob::Opaque(_) => Err(NetError::NotAnArray(name.into())),
            },
        )?
    }

    /// Compiles a net with the default options, so that every blob can be fetched.
    pub fn compile(&self, net: NetDef) -> Result<Net, NetError> {
        self.compile_with(net, &CompileOptions::default())
    }

    /// Validates and compiles a net.
    ///
    /// It waits for the pending writes of the net's inputs, and estimates costs from their shapes.
    /// Inputs may be fed later, or change shape, but the net is divided best if they are fed first.
    pub fn compile_with(&self, net: NetDef, options: &CompileOptions) -> Result<Net, NetError> {
        let plan = compiler::compile(net, options, self)?;
        self.add_aliases(&plan.aliases);
        Ok(Net::new(Arc::new(plan), self))
    }

    /// Compiles a net, runs it and waits. This is how an init net is used.
    pub fn run_once(&self, net: NetDef) -> Result<(), NetError> {
        self.compile(net)?.run()
    }

    /// Attaches an observer to every net that is made from now on, here or in a child.
    pub fn observe_new_nets(&self, observer: Arc<dyn Observer>) -> Attachment {
        self.0.observers.attach(observer, None)
    }

    pub(super) fn audience(&self) -> Audience {
        self.lineage().map(|inner| inner.observers.audience()).collect()
    }

    pub(super) fn aliases(&self) -> Vec<AliasPair> {
        self.lineage().flat_map(|inner| inner.aliases.lock().clone()).collect()
    }

    pub(super) fn add_aliases(&self, pairs: &[AliasPair]) {
        self.0.aliases.lock().extend(pairs.iter().cloned());
    }
}

impl Inner {
    /// The variable under which this very workspace keeps `name`, from now on.
    fn own_var(&self, entries: &mut HashMap<Arc<str>, Entry>, name: &str) -> Var<Blob> {
        if let Some(var) = entries.get(name).and_then(Entry::current) {
            return var.clone();
        }
        self.generation.fetch_add(1, Relaxed);
        let entry = entries.entry(name.into()).or_default();
        entry.is_discarded = false;
        let named = || {
            let var = self.engine.var(Blob::Unset);
            var.set_name(name);
            var
        };
        entry.var.get_or_insert_with(named).clone()
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_tuple("Workspace").field(&self.names()).finish()
    }
}
