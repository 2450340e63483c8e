//! From blobs' names to slots.

use std::collections::HashMap;
use std::sync::Arc;

use crate::net::OperatorInfo;
use crate::net::program::{Slot, SlotInfo, Slots};

const INTERNAL: &str = "varflow:";

/// Whether this is the name of a random operator's generator.
pub(crate) fn is_generator(name: &str) -> bool {
    name.strip_prefix(INTERNAL).is_some_and(|rest| rest.starts_with("generator:"))
}

/// A hash that is the same in every process and version (FNV-1a).
pub(super) fn fingerprint(name: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Where a net or subnet is, and what its names refer to.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// The operator and the argument that hold the subnet.
    pub parent: Option<(Arc<OperatorInfo>, &'static str)>,
    /// Within a `Do`, the names that it binds to outer blobs.
    pub bound: Arc<HashMap<String, Slot>>,
    /// Within a `Do`, the scope blob that every other name belongs to.
    pub owner: Option<Arc<str>>,
}

impl Scope {
    /// The scope of a subnet that sees the same blobs.
    pub fn inside(&self, holder: &Arc<OperatorInfo>, argument: &'static str) -> Self {
        Self { parent: Some((Arc::clone(holder), argument)), ..self.clone() }
    }
}

/// The table of a program's slots.
pub(super) struct Names {
    slots: Vec<SlotInfo>,
    by_name: HashMap<Arc<str>, Slot>,
    keeps_all: bool,
}

impl Names {
    pub fn new(wanted: Option<&[String]>) -> Self {
        let mut names =
            Self { slots: vec![], by_name: HashMap::new(), keeps_all: wanted.is_none() };
        for name in wanted.unwrap_or_default() {
            let slot = names.global(name);
            names.keep(slot);
        }
        names
    }

    pub fn into_slots(self) -> Vec<SlotInfo> {
        self.slots
    }

    pub fn resolve(&mut self, names: &[String], scope: &Scope) -> Slots {
        names.iter().map(|name| self.in_scope(name, scope)).collect()
    }

    pub fn in_scope(&mut self, name: &str, scope: &Scope) -> Slot {
        match (scope.bound.get(name), &scope.owner) {
            (Some(&slot), _) => slot,
            (None, Some(owner)) => self.member(owner, name),
            (None, None) => self.global(name),
        }
    }

    /// The blob `name` in the private workspace that the blob `owner` stands for.
    pub fn member(&mut self, owner: &str, name: &str) -> Slot {
        self.internal("scope", &format!("{owner}:{name}"))
    }

    /// A blob of the workspace that only the compiler names.
    pub fn internal(&mut self, kind: &str, name: &str) -> Slot {
        self.global(&format!("{INTERNAL}{kind}:{name}"))
    }

    pub fn global(&mut self, name: &str) -> Slot {
        if let Some(&slot) = self.by_name.get(name) {
            return slot;
        }
        let (name, slot) = (Arc::<str>::from(name), Slot::new(self.slots.len()));
        self.slots.push(SlotInfo { name: Some(Arc::clone(&name)), kept: self.keeps_all });
        self.by_name.insert(name, slot);
        slot
    }

    pub fn temporary(&mut self) -> Slot {
        self.slots.push(SlotInfo { name: None, kept: false });
        Slot::new(self.slots.len() - 1)
    }

    pub fn keep(&mut self, slot: Slot) {
        self.slots[slot.index()].kept = true;
    }

    pub fn is_kept(&self, slot: Slot) -> bool {
        self.slots[slot.index()].kept
    }

    /// The name in the workspace, which is empty for a temporary.
    pub fn name(&self, slot: Slot) -> Arc<str> {
        self.slots[slot.index()].name.clone().unwrap_or_default()
    }
}
