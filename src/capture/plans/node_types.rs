//! Sets of types of plan node. A test takes fewer instructions than a `match`, whose table would also be one more page to touch.

use pgrx::pg_sys::NodeTag::*;
use pgrx::pg_sys::{NodeTag, Plan};

#[derive(Clone, Copy)]
pub struct Types(u64);

impl Types {
    const fn of(types: &[NodeTag]) -> Self {
        // These are the first and the last type of plan node.
        const _: () = assert!(T_Limit as u32 - (T_Result as u32) < u64::BITS);
        match types {
            [] => Self(0),
            [first, rest @ ..] => Self(1_u64.wrapping_shl(*first as u32) | Self::of(rest).0),
        }
    }

    #[inline(always)]
    pub fn has(self, node: &Plan) -> bool {
        self.0.wrapping_shr(node.type_ as u32) & 1 != 0
    }
}

pub const JOINS: Types = Types::of(&[T_NestLoop, T_MergeJoin, T_HashJoin]);
pub const TABLE_SCANS: Types = Types::of(&[
    T_SeqScan,
    T_BitmapHeapScan,
    T_SampleScan,
    T_TidScan,
    T_TidRangeScan,
    T_ForeignScan,
    T_FunctionScan,
    T_TableFuncScan,
    T_ValuesScan,
    T_CteScan,
    T_WorkTableScan,
]);
/// The types of which a shape has more than the type and the two children.
pub const WITH_DETAILS: Types = Types(
    JOINS.0
        | TABLE_SCANS.0
        | Types::of(&[
            T_IndexScan,
            T_IndexOnlyScan,
            T_BitmapIndexScan,
            T_ModifyTable,
            T_Agg,
            T_SetOp,
            T_SubqueryScan,
            T_Append,
            T_MergeAppend,
            T_BitmapAnd,
            T_BitmapOr,
            T_CustomScan,
        ])
        .0,
);
