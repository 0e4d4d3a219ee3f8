//! The kinds of summary.

use crate::model::dimension::Dimension;
use crate::model::key::Column::*;
use crate::model::key::Columns;
use crate::model::row;

/// Those with one column come before the pairs, which are ranked by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Only by owner and activity. It is always complete.
    Totals,
    Applications,
    Tags,
    Statements,
    Queries,
    Causes,
    QueriesOfApplications,
    QueriesOfTags,
    ApplicationsOfTags,
    /// Which queries of which applications waited for each cause.
    WaitersOfCauses,
    /// By every column. It is either complete or absent.
    Detail,
}

impl Kind {
    /// Those that are made from the detail.
    pub const COARSE: [Self; 10] = [
        Self::Totals,
        Self::Applications,
        Self::Tags,
        Self::Statements,
        Self::Queries,
        Self::Causes,
        Self::QueriesOfApplications,
        Self::QueriesOfTags,
        Self::ApplicationsOfTags,
        Self::WaitersOfCauses,
    ];

    pub fn with(columns: Columns) -> Option<Self> {
        Self::COARSE.into_iter().chain([Self::Detail]).find(|kind| kind.columns() == columns)
    }

    pub fn columns(self) -> Columns {
        Columns::of(match self {
            Self::Totals => &[],
            Self::Applications => &[Application],
            Self::Tags => &[Tag],
            Self::Statements => &[Query, Statement, Plan],
            Self::Queries => &[Query, Plan],
            Self::Causes => &[Cause],
            Self::QueriesOfApplications => &[Application, Query, Statement],
            Self::QueriesOfTags => &[Tag, Query, Statement],
            Self::ApplicationsOfTags => &[Application, Tag],
            Self::WaitersOfCauses => &[Cause, Application, Query, Statement],
            Self::Detail => return Columns::ALL,
        })
    }

    /// Rows with the same values in these dimensions are a *group*. A summary keeps or leaves out whole groups.
    pub fn group(self) -> &'static [Dimension] {
        use Dimension::*;
        match self {
            Self::Totals | Self::Detail => &[],
            Self::Applications => &[Application],
            Self::Tags => &[Tag],
            Self::Statements => &[Statement],
            Self::Queries => &[Query],
            Self::Causes => &[Blocker],
            Self::QueriesOfApplications => &[Application, Query],
            Self::QueriesOfTags => &[Tag, Query],
            Self::ApplicationsOfTags => &[Tag, Application],
            Self::WaitersOfCauses => &[Blocker, Application, Query],
        }
    }

    pub fn group_columns(self) -> Columns {
        self.group().iter().fold(Columns::NONE, |all, one| all | Columns::of(&[one.column()]))
    }

    pub fn is_pair(self) -> bool {
        self.group().len() > 1
    }

    pub fn has_only_locks(self) -> bool {
        matches!(self, Self::Causes | Self::WaitersOfCauses)
    }

    /// Durations and the starts of plans would take too much room in the others.
    fn has_all_measures(self) -> bool {
        self == Self::Totals || self.columns().has(Plan)
    }

    pub fn has_rows_of(self, activity: &row::Activity) -> bool {
        match &activity.measure {
            _ if self.has_only_locks() => activity.is_lock(),
            Some(measure) => measure.is_by_origin() || self.has_all_measures(),
            None => activity.metric.is_none() || self == Self::Applications || self.has_all_measures(),
        }
    }

    /// Whether a question about `columns` can be answered from it. A question about causes is only about lock waits. One about
    /// plans, or about no column, may be about any measure.
    pub fn covers(self, columns: Columns) -> bool {
        self.columns().covers(columns)
            && (!self.has_only_locks() || columns.has(Cause))
            && (columns != Columns::NONE || self.has_all_measures())
    }
}
