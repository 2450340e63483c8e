//! Access sets whose length is known only at run time.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use super::{Access, Cursor, Item, Overwrite, Read, Shaped, Single, Use, View, Write};
use crate::raw::handle::{Claims, Handle};
use crate::raw::ticket::Mode;
use crate::sync::Arc;
use crate::{ReadVar, Var};

/// Accesses of one kind, collected from an iterator. Short lists allocate nothing.
///
/// ```
/// use varflow::{NaiveEngine, reads};
///
/// let engine = NaiveEngine::new();
/// let parts: Vec<_> = (1..=4).map(|part| engine.var(part)).collect();
/// let total = engine.var(0);
/// engine.push((reads(&parts), total.write()), |(parts, total)| *total = parts.iter().sum());
/// assert_eq!(total.get()?, 10);
/// # Ok::<(), varflow::Error>(())
/// ```
#[must_use = "an access does nothing until it is pushed"]
pub struct List<'h, K>(SmallVec<[Use<'h, K>; 6]>);

/// Reads each of the variables.
#[inline]
pub fn reads<'h, T: Sync + 'h, V: AsRef<ReadVar<T>> + 'h>(
    variables: impl IntoIterator<Item = &'h V>,
) -> List<'h, Read<T>> {
    variables.into_iter().map(|variable| variable.as_ref().read()).collect()
}

/// Writes each of the variables.
#[inline]
pub fn writes<'h, T: 'h>(variables: impl IntoIterator<Item = &'h Var<T>>) -> List<'h, Write<T>> {
    variables.into_iter().map(Var::write).collect()
}

/// Removes repeats from both lists, keeping the first of each, and removes from `reads` what is
/// in `writes`. The result is never refused as aliased.
pub fn merge<'r, 'w, R, W>(
    mut reads: List<'r, R>,
    mut writes: List<'w, W>,
) -> (List<'r, R>, List<'w, W>) {
    let mut seen = HashSet::new();
    writes.0.retain(|access| seen.insert(Arc::as_ptr(access.handle)));
    reads.0.retain(|access| seen.insert(Arc::as_ptr(access.handle)));
    (reads, writes)
}

impl<'h, K> FromIterator<Use<'h, K>> for List<'h, K> {
    #[inline]
    fn from_iter<I: IntoIterator<Item = Use<'h, K>>>(accesses: I) -> Self {
        Self(accesses.into_iter().collect())
    }
}

macro_rules! list_access {
    ($list:ty, $this:ident => $accesses:expr) => {
        impl<K: Single> Claims for $list {
            #[inline(always)]
            fn count(&$this) -> usize {
                $accesses.len()
            }

            #[inline(always)]
            fn each(&$this, visit: &mut impl FnMut(&Arc<Handle>, Mode)) {
                for access in $accesses.iter() {
                    access.each(visit);
                }
            }
        }

        impl<K: Single> Access for $list {
            type Kind = Many<K>;

            #[inline(always)]
            fn shape(&self) -> usize {
                self.count()
            }
        }
    };
}

list_access!(List<'_, K>, self => self.0);
list_access!(Vec<Use<'_, K>>, self => self);

/// The kind of a [`List`].
pub struct Many<K>(PhantomData<K>);

impl<K: Single> Shaped for Many<K> {
    type Shape = usize;
}

impl<'a, K: Single> View<'a> for Many<K> {
    type Item = Values<'a, K>;

    #[inline(always)]
    unsafe fn view(length: Self::Shape, cursor: &mut Cursor<'a>) -> Values<'a, K> {
        // SAFETY: the list's tickets come next.
        Values { cursor: unsafe { cursor.take(length) }, items: PhantomData }
    }
}

/// What a body gets for a [`List`]. Iterate over it for the views; plain reads and writes can also
/// be indexed.
pub struct Values<'a, K: Single + 'a> {
    cursor: Cursor<'a>,
    items: PhantomData<Item<'a, K>>,
}

impl<K: Single> Values<'_, K> {
    /// The length of the list.
    #[inline]
    pub fn len(&self) -> usize {
        self.cursor.tickets.len()
    }

    /// Whether the list is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The views, for as long as this one is borrowed.
    #[inline]
    pub fn iter_mut(&mut self) -> ValuesIter<'_, K> {
        ValuesIter(Values { cursor: self.cursor, items: PhantomData })
    }

    /// The view at `index`, for as long as this one is borrowed.
    #[inline]
    pub fn get_mut(&mut self, index: usize) -> Option<Item<'_, K>> {
        self.iter_mut().nth(index)
    }
}

impl<'a, T> Values<'a, Read<T>> {
    /// The values, in the list's order.
    #[inline]
    pub fn iter(&self) -> ValuesIter<'a, Read<T>> {
        ValuesIter(Values { cursor: self.cursor, items: PhantomData })
    }
}

macro_rules! index {
    ($($kind:ident),*) => {$(
        impl<T> Index<usize> for Values<'_, $kind<T>> {
            type Output = T;

            #[inline]
            fn index(&self, index: usize) -> &T {
                // SAFETY: the ticket is granted, and `&self` excludes mutable views.
                unsafe { &*self.cursor.tickets[index].node().value() }
            }
        }
    )*};
}

macro_rules! index_mut {
    ($($kind:ident),*) => {$(
        impl<T> IndexMut<usize> for Values<'_, $kind<T>> {
            #[inline]
            fn index_mut(&mut self, index: usize) -> &mut T {
                // SAFETY: the ticket is a granted write, and `&mut self` excludes other views.
                unsafe { &mut *self.cursor.tickets[index].node().value() }
            }
        }
    )*};
}

index!(Read, Write, Overwrite);
index_mut!(Write, Overwrite);

impl<'a, K: Single> IntoIterator for Values<'a, K> {
    type Item = Item<'a, K>;
    type IntoIter = ValuesIter<'a, K>;

    #[inline]
    fn into_iter(self) -> ValuesIter<'a, K> {
        ValuesIter(self)
    }
}

/// The views in [`Values`], in the list's order.
pub struct ValuesIter<'a, K: Single + 'a>(Values<'a, K>);

impl<'a, K: Single> Iterator for ValuesIter<'a, K> {
    type Item = Item<'a, K>;

    #[inline(always)]
    fn next(&mut self) -> Option<Item<'a, K>> {
        // SAFETY: each ticket is viewed once, and a variable that is written has only one.
        (!self.0.is_empty()).then(|| unsafe { K::view((), &mut self.0.cursor) })
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Item<'a, K>> {
        self.0.cursor.tickets = self.0.cursor.tickets.get(skipped..).unwrap_or_default();
        self.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.0.len(), Some(self.0.len()))
    }
}

impl<K: Single> ExactSizeIterator for ValuesIter<'_, K> {}
