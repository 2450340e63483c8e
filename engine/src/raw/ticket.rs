//! Access modes, and an access's place in its variable's order.

use super::node::Node;

/// How an operation uses a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mode(u8);

impl Mode {
    const EXCLUSIVE: u8 = 1;
    const TOLERANT: u8 = 2;
    const CLEARS: u8 = 4;
    const HIDDEN: u8 = 8;

    pub(crate) const READ: Self = Self(0);
    pub(crate) const WRITE: Self = Self(Self::EXCLUSIVE);
    pub(crate) const TRY_READ: Self = Self(Self::TOLERANT);
    pub(crate) const TRY_WRITE: Self = Self(Self::EXCLUSIVE | Self::TOLERANT);
    pub(crate) const OVERWRITE: Self = Self(Self::TRY_WRITE.0 | Self::CLEARS);
    /// Orders like a write, but leaves version and failure alone.
    pub(crate) const LOCK: Self = Self(Self::TRY_WRITE.0 | Self::HIDDEN);

    #[inline]
    pub(crate) fn is_exclusive(self) -> bool {
        self.0 & Self::EXCLUSIVE != 0
    }

    #[inline]
    pub(crate) fn writes(self) -> bool {
        self.0 & (Self::EXCLUSIVE | Self::HIDDEN) == Self::EXCLUSIVE
    }

    pub(crate) fn is_hidden(self) -> bool {
        self.0 & Self::HIDDEN != 0
    }

    pub(crate) fn ignores_failure(self) -> bool {
        self.0 & Self::TOLERANT != 0
    }

    pub(crate) fn clears_failure(self) -> bool {
        self.0 & Self::CLEARS != 0
    }
}

/// One access's place in its variable's order.
#[derive(Clone, Copy)]
pub struct Ticket {
    /// The mode rides in the low bits of the aligned pointer.
    tagged_node: *const Node,
    /// How many of the variable's accesses must have ended first.
    pub(crate) need: u64,
}

// SAFETY: a ticket stands for a `&Node`, and `Node` is `Sync`.
unsafe impl Send for Ticket {}
// SAFETY: as above.
unsafe impl Sync for Ticket {}

impl Ticket {
    const MODE_BITS: usize = align_of::<Node>() - 1;

    #[inline]
    pub(crate) fn new(node: &'static Node, mode: Mode, need: u64) -> Self {
        let tagged_node = std::ptr::from_ref(node).map_addr(|address| address | mode.0 as usize);
        Self { tagged_node, need }
    }

    #[inline]
    pub(crate) fn node(self) -> &'static Node {
        // SAFETY: made from a `&'static Node` in `new`.
        unsafe { &*self.tagged_node.map_addr(|address| address & !Self::MODE_BITS) }
    }

    #[inline]
    pub(crate) fn mode(self) -> Mode {
        Mode((self.tagged_node.addr() & Self::MODE_BITS) as u8)
    }

    #[inline]
    pub(crate) fn is_due(self) -> bool {
        self.node().done().count() >= self.need
    }
}
