//! A model of a real application: thousands of statements, from many applications and tenants.

use fastrand::Rng;

pub const TRANSACTIONS_PER_SECOND: u64 = 1000;

/// Picks a number below its size. The n-th is n times less likely than the first.
struct Zipf(Vec<f64>);

impl Zipf {
    fn new(size: usize) -> Self {
        let sums = (1..=size).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        });
        Self(sums.collect())
    }

    fn pick(&self, random: &mut Rng) -> usize {
        let point = random.f64() * self.0[self.0.len() - 1];
        self.0.partition_point(|&sum| sum < point)
    }
}

pub struct Application {
    pub statements: usize,
    applications: usize,
    popular_statements: Zipf,
    popular_tenants: Zipf,
}

/// It sets its tag, runs its statements, and commits.
pub struct Transaction {
    pub application: usize,
    pub tenant: usize,
    pub statements: [usize; 2],
}

impl Application {
    /// At a `scale` of 1 it has 5,000 statements, 20 applications and 500 tenants.
    pub fn new(scale: usize) -> Self {
        let [statements, applications, tenants] = [5000, 20, 500].map(|count| count * scale);
        let (popular_statements, popular_tenants) = (Zipf::new(statements), Zipf::new(tenants));
        Self { statements, applications, popular_statements, popular_tenants }
    }

    /// Any application runs any statement for any tenant, which is the worst case for history.
    pub fn transaction(&self, random: &mut Rng) -> Transaction {
        Transaction {
            application: random.usize(..self.applications),
            tenant: self.popular_tenants.pick(random),
            statements: [(); 2].map(|()| self.popular_statements.pick(random)),
        }
    }
}

/// A tenth of the statements write.
pub fn is_write(statement: usize) -> bool {
    statement % 10 == 3
}

/// Each has a query id of its own, and is about as long as an ORM's.
pub fn text(statement: usize, id: &str) -> String {
    let (table, column) = (statement / COLUMNS, statement % COLUMNS);
    let name = |column: usize| format!(r#""table_{table}"."column_{column}""#);
    match is_write(statement) {
        true => format!(r#"UPDATE "table_{table}" SET "column_{column}" = {} WHERE "id" = {id}"#, name(0)),
        false => {
            let columns = Vec::from_iter((0..15).map(|next| name((column + next) % COLUMNS)));
            format!(r#"SELECT {} FROM "table_{table}" WHERE "id" = {id}"#, columns.join(", "))
        }
    }
}

/// Of each table.
pub const COLUMNS: usize = 50;
