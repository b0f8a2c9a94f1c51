//! The writes that wait for the next round trip. Like rows of many deliveries become one statement, since starting a
//! statement costs more than a small row does.

use tokio_postgres::types::Type;

use crate::queue::store::database::{Cell, Param, RowWrite, RowWriteKind};

#[derive(Default)]
pub struct Deferred(pub Vec<Write>);

pub struct Write {
    pub sql: String,
    pub joinable: Option<&'static RowWrite>,
    /// The parameters of each.
    pub rows: Vec<Vec<Cell>>,
    /// The delivery of each row. Empty for a statement that may touch anything.
    numbers: Vec<i64>,
}

impl Deferred {
    pub fn push(&mut self, sql: &str, joinable: Option<&'static RowWrite>, rows: &[&[Param<'_>]]) {
        if !rows.is_empty() {
            let rows = rows.iter().copied().map(copy_of).collect();
            self.0.push(Write { sql: sql.to_owned(), joinable, rows, numbers: Vec::new() });
        }
    }

    /// Joins an earlier write with the same statement, unless it would overtake one that may touch its row.
    pub fn push_row(&mut self, new: &'static RowWrite, params: &[Param<'_>]) {
        let [Param::Int(number), ..] = *params else { return self.push(&new.sql, None, &[params]) };
        let can_overtake = |write: &&mut Write| {
            !write.numbers.is_empty()
                && (write.joinable.is_some_and(|own| own.table != new.table)
                    || !write.numbers.contains(&number))
        };
        match self.0.iter_mut().rev().take_while(can_overtake).find(|write| write.sql == new.sql) {
            Some(write) => {
                write.rows.push(copy_of(params));
                write.numbers.push(number);
            }
            None => self.0.push(Write {
                sql: new.sql.clone(),
                joinable: Some(new),
                rows: vec![copy_of(params)],
                numbers: vec![number],
            }),
        }
    }
}

/// The statement for many rows, which takes an array for each parameter of these types.
pub fn joined_sql(RowWrite { table, kind, .. }: &RowWrite, types: &[Type]) -> String {
    let arrays: Vec<_> = (1..).zip(types).map(|(index, kind)| format!("${index}::{kind}[]")).collect();
    match kind {
        RowWriteKind::Insert { on_conflict } => {
            format!(
                "INSERT INTO {table} SELECT * FROM unnest({}) ON CONFLICT {on_conflict}",
                arrays.join(", ")
            )
        }
        // Without a join, so that no plan reads the whole table.
        RowWriteKind::Update { columns } => {
            let values: Vec<_> = arrays.iter().skip(1).map(|array| format!("({array})[place]")).collect();
            format!(
                "UPDATE {table} SET ({columns}) = (SELECT {} FROM array_position($1::int8[], number) AS place) \
                 WHERE number = ANY($1::int8[])",
                values.join(", ")
            )
        }
    }
}

impl Write {
    pub fn columns(&self) -> Vec<Vec<Param<'_>>> {
        let column = |index| self.rows.iter().filter_map(|row| row.get(index)).map(Cell::as_param).collect();
        (0..self.rows.first().map_or(0, Vec::len)).map(column).collect()
    }
}

fn copy_of(params: &[Param<'_>]) -> Vec<Cell> {
    params.iter().map(Cell::copy_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::store::database::params;

    #[test]
    fn rows_are_joined_unless_one_would_overtake_a_write_to_its_own_row() {
        let [state, progress, note] = [
            RowWrite::update("a".into()),
            RowWrite::update("b".into()),
            RowWrite::insert("notes", 1, "DO NOTHING"),
        ]
        .map(|write| &*Box::leak(Box::new(write)));
        let mut deferred = Deferred::default();
        for (sql, number) in
            [(state, 1), (note, 1), (progress, 3), (state, 2), (note, 2), (state, 3), (note, 2)]
        {
            deferred.push_row(sql, params![number as i64]);
        }
        deferred.push("DELETE FROM notes", None, &[&[]]);
        deferred.push_row(note, params![4_i64]);

        let [state, progress, note] = [state, progress, note].map(|write| write.sql.as_str());
        let writes: Vec<_> =
            deferred.0.iter().map(|write| (write.sql.as_str(), &write.numbers[..])).collect();
        assert_eq!(
            writes,
            [
                (state, &[1, 2][..]),
                (note, &[1, 2]),
                (progress, &[3]),
                (state, &[3]),
                (note, &[2]),
                ("DELETE FROM notes", &[]),
                (note, &[4])
            ]
        );
    }
}
