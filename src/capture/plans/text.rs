//! Writes a plan as an indented tree, with the line that `EXPLAIN` has for each node. It has no expression, and so no literal.

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::mem::ManuallyDrop;

use arrayvec::ArrayVec;
use pgrx::pg_sys::{self, List, NameData, NodeTag, Plan, PlannedStmt, SubPlan};
use waitaccum_text::NORMALISED_BYTES;

use super::partitions::{IndexName, name_of_index};
use super::shape::{Branches, MOST_DEPTH, Walk, cast, listed_children};
use crate::pg::{catalog, compat, lists, sys};

pub const MOST_BYTES: usize = NORMALISED_BYTES;
/// For the last line of a text that has been cut.
const ENDING_BYTES: usize = 32;

struct Writer<'plan> {
    plan: &'plan PlannedStmt,
    walk: Walk<'plan>,
    text: ArrayVec<u8, MOST_BYTES>,
    /// A hash of what there was no room for, so that such plans still differ.
    rest: Option<u64>,
    /// A bit for each of the first subplans, if it has been written under its node.
    written_subplans: u128,
}

/// Calls `receive` with the text, which is in the database's encoding.
///
/// # Safety
///
/// `plan` must be valid, and the catalogs readable.
pub unsafe fn with_text<R>(plan: &PlannedStmt, receive: impl FnOnce(&[u8]) -> R) -> R {
    // SAFETY: the caller's promise. A subplan that is not used is null.
    unsafe {
        // A look-up can raise an error, which jumps over it.
        let writer =
            Writer { plan, walk: Walk::new(plan), text: ArrayVec::new(), rest: None, written_subplans: 0 };
        let writer = &mut *ManuallyDrop::new(writer);
        writer.tree(plan.planTree, 0, 0);
        for (index, subplan) in lists::pointers::<Plan>(plan.subplans).enumerate() {
            if !subplan.is_null() && writer.written_subplans.checked_shr(index as u32).unwrap_or(0) & 1 == 0 {
                writer.begin_line(2);
                writer.push(b"SubPlan");
                writer.tree(subplan, 4, 1);
            }
        }
        if let Some(rest) = writer.rest {
            _ = write!(writer.text, "\n... ({rest:016x})");
        }
        receive(&writer.text)
    }
}

/// All of these need a valid node of the plan.
impl Writer<'_> {
    unsafe fn tree(&mut self, node: *const Plan, indent: usize, depth: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.tree_in_place_of(std::ptr::null(), node, indent, depth) }
    }

    /// `inherited` has the init plans of an `Append` that is left out for this node.
    unsafe fn tree_in_place_of(
        &mut self,
        inherited: *const List,
        node: *const Plan,
        indent: usize,
        depth: u32,
    ) {
        // SAFETY: the caller's promise. The cast follows the tag.
        unsafe {
            let Some(node) = node.as_ref().filter(|_| depth < MOST_DEPTH) else { return };
            let (children, is_append) = listed_children(node);
            let is_by_partition = is_append || node.type_ == NodeTag::T_CustomScan;
            let branches = is_by_partition.then(|| self.walk.branches(children, depth, |_| {}));
            let (mut branches, inner) =
                (ManuallyDrop::new(branches), if indent == 0 { 2 } else { indent + 6 });
            if let Some((_, only)) = branches.as_ref().and_then(|it| it.only()).filter(|_| is_append) {
                return self.tree_in_place_of(node.initPlan, only, indent, depth + 1);
            }
            if indent != 0 {
                self.begin_line(indent);
                self.push(b"->  ");
            }
            self.node(node);
            for subplan in lists::items::<SubPlan>(inherited).chain(lists::items(node.initPlan)) {
                self.init_plan(subplan, inner, depth);
            }
            [node.lefttree, node.righttree].into_iter().for_each(|child| self.tree(child, inner, depth + 1));
            if node.type_ == NodeTag::T_SubqueryScan {
                self.tree(cast::<pg_sys::SubqueryScan>(node).subplan, inner, depth + 1);
            }
            match &mut *branches {
                Some(Branches { of_partitions: ways, .. }) => {
                    // Their hashes have OIDs, which must not decide the order of lines.
                    if self.rest.is_none() {
                        ways.iter_mut().for_each(|(hash, child)| *hash = self.hash_of_text(child, depth + 1));
                        ways.sort_unstable_by_key(|&(hash, _)| hash);
                    }
                    ways.iter().for_each(|&(_, child)| self.tree(child, inner, depth + 1));
                    Walk::new(self.plan)
                        .branches(children, depth, |child| self.tree(child, inner, depth + 1));
                }
                None => lists::items::<Plan>(children).for_each(|child| self.tree(child, inner, depth + 1)),
            }
        }
    }

    /// It writes nothing. The text must not have been cut yet.
    unsafe fn hash_of_text(&mut self, node: &Plan, depth: u32) -> u64 {
        self.rest = Some(0);
        // SAFETY: the caller's promise.
        unsafe { self.tree(node, 0, depth) };
        self.rest.take().unwrap_or(0)
    }

    unsafe fn init_plan(&mut self, subplan: &SubPlan, indent: usize, depth: u32) {
        let index = subplan.plan_id.wrapping_sub(1) as u32;
        let Some(bit) = 1_u128.checked_shl(index) else { return };
        self.written_subplans |= bit;
        self.begin_line(indent);
        // SAFETY: the caller's promise. A subplan's name is a C string.
        unsafe {
            if subplan.subLinkType == pg_sys::SubLinkType::CTE_SUBLINK {
                let name = CStr::from_ptr(subplan.plan_name).to_bytes();
                self.push(b"CTE ");
                self.push(name.strip_prefix(b"CTE ").unwrap_or(name));
            } else {
                self.push(b"InitPlan");
            }
            let tree = lists::pointers::<Plan>(self.plan.subplans).nth(index as usize);
            self.tree(tree.unwrap_or(std::ptr::null()), indent + 2, depth + 1);
        }
    }

    unsafe fn node(&mut self, node: &Plan) {
        use NodeTag::*;
        use pg_sys::*;
        if node.parallel_aware {
            self.push(b"Parallel ");
        }
        // SAFETY: the casts follow the tag. A provider's name is null or a C string.
        unsafe {
            words_for(node).into_iter().for_each(|word| self.push(word.as_bytes()));
            let (index, direction) = match node.type_ {
                T_IndexScan => (cast::<IndexScan>(node).indexid, cast::<IndexScan>(node).indexorderdir),
                T_IndexOnlyScan => {
                    (cast::<IndexOnlyScan>(node).indexid, cast::<IndexOnlyScan>(node).indexorderdir)
                }
                T_BitmapIndexScan => {
                    self.push(b" on ");
                    return self.index(node, cast::<BitmapIndexScan>(node).indexid.to_u32());
                }
                T_ModifyTable => return self.target(node, cast::<ModifyTable>(node).nominalRelation),
                T_CustomScan => {
                    let name = (*cast::<CustomScan>(node).methods).CustomName;
                    if !name.is_null() {
                        [b" (", CStr::from_ptr(name).to_bytes(), b")"]
                            .into_iter()
                            .for_each(|part| self.push(part));
                    }
                    (Oid::INVALID, 0)
                }
                T_SeqScan | T_BitmapHeapScan | T_SampleScan | T_TidScan | T_TidRangeScan | T_ForeignScan
                | T_FunctionScan | T_TableFuncScan | T_ValuesScan | T_CteScan | T_WorkTableScan
                | T_SubqueryScan => (Oid::INVALID, 0),
                _ => return,
            };
            if index != Oid::INVALID {
                self.push(if direction < 0 { b" Backward using " } else { b" using " });
                self.index(node, index.to_u32());
            }
            self.target(node, cast::<Scan>(node).scanrelid);
        }
    }

    /// `node` must be a scan.
    unsafe fn index(&mut self, node: &Plan, index: u32) {
        // SAFETY: the caller's promise.
        let (.., is_partition) = self.walk.table(unsafe { cast::<pg_sys::Scan>(node) }.scanrelid);
        match if is_partition { name_of_index(index) } else { IndexName::Parent(index) } {
            IndexName::Parent(index) => self.name(catalog::relation(index).map(|class| class.relname)),
            IndexName::Columns(count) => {
                for column in 1..=count {
                    self.push(if column == 1 { b"(" } else { b", " });
                    self.name(catalog::column_name(index, column));
                }
                self.push(b")");
            }
        }
    }

    /// Writes what the node reads or changes, and its alias if that differs.
    unsafe fn target(&mut self, node: &Plan, position: u32) {
        let (_, Some(entry), _) = self.walk.table(position) else { return };
        // SAFETY: the casts follow the tags, and names are C strings.
        unsafe {
            let looked_up = match node.type_ {
                NodeTag::T_FunctionScan => only_function(cast(node)),
                _ if entry.rtekind != pg_sys::RTEKind::RTE_RELATION => None,
                _ => catalog::relation(entry.relid.to_u32()).map(|class| class.relname),
            };
            let name = looked_up.as_ref().map_or(entry.ctename.cast_const(), |name| name.data.as_ptr());
            let alias = entry.eref.as_ref().map_or(name, |names| names.aliasname);
            let is_repeated = !name.is_null() && CStr::from_ptr(name) == CStr::from_ptr(alias);
            self.push(b" on");
            for word in
                [name, alias].into_iter().take(2 - usize::from(is_repeated)).filter(|it| !it.is_null())
            {
                self.push(b" ");
                self.identifier(word);
            }
        }
    }

    fn name(&mut self, name: Option<NameData>) {
        // SAFETY: a name ends with a NUL.
        unsafe { self.identifier(name.as_ref().map_or(c"?".as_ptr(), |name| name.data.as_ptr())) }
    }

    unsafe fn identifier(&mut self, name: *const c_char) {
        // SAFETY: it takes a C string, and returns one.
        self.push(unsafe { CStr::from_ptr(sys::quote_identifier(name)) }.to_bytes());
    }

    fn begin_line(&mut self, indent: usize) {
        self.push(b"\n");
        (0..indent / 2).for_each(|_| self.push(b"  "));
    }

    fn push(&mut self, bytes: &[u8]) {
        if self.rest.is_some() || bytes.len() + ENDING_BYTES > self.text.remaining_capacity() {
            self.rest = Some(sys::hash(bytes, self.rest.unwrap_or(0)));
        } else {
            _ = self.text.try_extend_from_slice(bytes);
        }
    }
}

unsafe fn only_function(scan: &pg_sys::FunctionScan) -> Option<NameData> {
    // SAFETY: that is what the server lists there. The cast follows the tag.
    unsafe {
        let mut functions = lists::items::<pg_sys::RangeTblFunction>(scan.functions);
        let call = functions.next().filter(|_| functions.next().is_none())?.funcexpr;
        (call.as_ref()?.type_ == NodeTag::T_FuncExpr).then_some(())?;
        catalog::name(
            pg_sys::ProcedureRelationId.to_u32(),
            (*call.cast::<pg_sys::FuncExpr>()).funcid.to_u32(),
        )
    }
}

/// The node's name, in up to two parts.
unsafe fn words_for(node: &Plan) -> [&'static str; 2] {
    use NodeTag::*;
    use pg_sys::*;
    let nth = |words: &[&'static str], index: u32| words.get(index as usize).copied().unwrap_or("");
    // SAFETY: the casts follow the tag.
    unsafe {
        let name = match node.type_ {
            T_NestLoop | T_MergeJoin | T_HashJoin => {
                let kind = cast::<Join>(node).jointype;
                return match node.type_ {
                    T_NestLoop if kind == JoinType::JOIN_INNER => ["Nested Loop", ""],
                    T_NestLoop => ["Nested Loop", compat::join_words(kind)],
                    T_MergeJoin => ["Merge", compat::join_words(kind)],
                    _ => ["Hash", compat::join_words(kind)],
                };
            }
            T_Agg => {
                let Agg { aggstrategy, aggsplit, .. } = *cast(node);
                let step = match () {
                    _ if aggsplit & AGGSPLITOP_SKIPFINAL != 0 => "Partial ",
                    _ if aggsplit & AGGSPLITOP_COMBINE != 0 => "Finalize ",
                    _ => "",
                };
                return [
                    step,
                    nth(&["Aggregate", "GroupAggregate", "HashAggregate", "MixedAggregate"], aggstrategy),
                ];
            }
            T_SetOp => {
                let SetOp { strategy, cmd, .. } = *cast(node);
                let commands = [" Intersect", " Intersect All", " Except", " Except All"];
                return [nth(&["SetOp", "HashSetOp"], strategy), nth(&commands, cmd)];
            }
            T_ModifyTable => change_word(cast::<ModifyTable>(node).operation),
            T_ForeignScan => match cast::<ForeignScan>(node).operation {
                CmdType::CMD_SELECT => "Foreign Scan",
                operation => return ["Foreign ", change_word(operation)],
            },
            T_Append => "Append",
            T_BitmapAnd => "BitmapAnd",
            T_BitmapHeapScan => "Bitmap Heap Scan",
            T_BitmapIndexScan => "Bitmap Index Scan",
            T_BitmapOr => "BitmapOr",
            T_CteScan => "CTE Scan",
            T_CustomScan => "Custom Scan",
            T_FunctionScan => "Function Scan",
            T_Gather => "Gather",
            T_GatherMerge => "Gather Merge",
            T_Group => "Group",
            T_Hash => "Hash",
            T_IncrementalSort => "Incremental Sort",
            T_IndexOnlyScan => "Index Only Scan",
            T_IndexScan => "Index Scan",
            T_Limit => "Limit",
            T_LockRows => "LockRows",
            T_Material => "Materialize",
            T_Memoize => "Memoize",
            T_MergeAppend => "Merge Append",
            T_NamedTuplestoreScan => "Named Tuplestore Scan",
            T_ProjectSet => "ProjectSet",
            T_RecursiveUnion => "Recursive Union",
            T_Result => "Result",
            T_SampleScan => "Sample Scan",
            T_SeqScan => "Seq Scan",
            T_Sort => "Sort",
            T_SubqueryScan => "Subquery Scan",
            T_TableFuncScan => "Table Function Scan",
            T_TidRangeScan => "Tid Range Scan",
            T_TidScan => "Tid Scan",
            T_Unique => "Unique",
            T_ValuesScan => "Values Scan",
            T_WindowAgg => "WindowAgg",
            T_WorkTableScan => "WorkTable Scan",
            _ => "???",
        };
        [name, ""]
    }
}

fn change_word(operation: pg_sys::CmdType::Type) -> &'static str {
    match operation {
        pg_sys::CmdType::CMD_INSERT => "Insert",
        pg_sys::CmdType::CMD_UPDATE => "Update",
        pg_sys::CmdType::CMD_DELETE => "Delete",
        _ => "Merge",
    }
}
