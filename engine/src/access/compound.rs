//! Tuples and options of access sets.

use super::{Access, Cursor, Item, Kind, Shaped, View};
use crate::raw::handle::{Claims, Handle};
use crate::raw::ticket::Mode;
use crate::sync::Arc;

macro_rules! tuple_access {
    ($($part:ident $index:tt),*) => {
        impl<$($part: Claims),*> Claims for ($($part,)*) {
            #[inline(always)]
            fn count(&self) -> usize {
                0 $(+ self.$index.count())*
            }

            #[inline(always)]
            fn each(&self, _visit: &mut impl FnMut(&Arc<Handle>, Mode)) {
                $(self.$index.each(_visit);)*
            }
        }

        #[allow(clippy::unused_unit, reason = "the empty tuple")]
        impl<$($part: Access),*> Access for ($($part,)*) {
            type Kind = ($($part::Kind,)*);

            #[inline(always)]
            fn shape(&self) -> <Self::Kind as Shaped>::Shape {
                ($(self.$index.shape(),)*)
            }
        }

        impl<$($part: Kind),*> Shaped for ($($part,)*) {
            type Shape = ($($part::Shape,)*);
        }

        #[allow(clippy::unused_unit, reason = "the empty tuple")]
        impl<'a, $($part: Kind),*> View<'a> for ($($part,)*) {
            type Item = ($(Item<'a, $part>,)*);

            #[inline(always)]
            unsafe fn view(_shape: Self::Shape, _cursor: &mut Cursor<'a>) -> Self::Item {
                // SAFETY: the parts' tickets follow each other in this order.
                ($(unsafe { $part::view(_shape.$index, _cursor) },)*)
            }
        }
    };
}

tuple_access!();
tuple_access!(A 0);
tuple_access!(A 0, B 1);
tuple_access!(A 0, B 1, C 2);
tuple_access!(A 0, B 1, C 2, D 3);
tuple_access!(A 0, B 1, C 2, D 3, E 4);
tuple_access!(A 0, B 1, C 2, D 3, E 4, F 5);
tuple_access!(A 0, B 1, C 2, D 3, E 4, F 5, G 6);
tuple_access!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7);

impl<A: Claims> Claims for Option<A> {
    #[inline]
    fn count(&self) -> usize {
        self.as_ref().map_or(0, A::count)
    }

    #[inline]
    fn each(&self, visit: &mut impl FnMut(&Arc<Handle>, Mode)) {
        self.iter().for_each(|access| access.each(visit));
    }
}

impl<A: Access> Access for Option<A> {
    type Kind = Option<A::Kind>;

    #[inline]
    fn shape(&self) -> <Self::Kind as Shaped>::Shape {
        self.as_ref().map(A::shape)
    }
}

impl<K: Kind> Shaped for Option<K> {
    type Shape = Option<K::Shape>;
}

impl<'a, K: Kind> View<'a> for Option<K> {
    type Item = Option<Item<'a, K>>;

    #[inline]
    unsafe fn view(shape: Self::Shape, cursor: &mut Cursor<'a>) -> Self::Item {
        // SAFETY: the tickets are there exactly when the shape is.
        shape.map(|shape| unsafe { K::view(shape, cursor) })
    }
}
