//! The writes that wait for the next round trip. Like rows of many deliveries become one statement, since starting a
//! statement costs more than a small row does.

use tokio_postgres::types::Type;

use crate::queue::store::database::{Cell, Param};

#[derive(Default)]
pub struct Deferred(pub Vec<Write>);

pub struct Write {
    pub sql: String,
    /// The parameters of each.
    pub rows: Vec<Vec<Cell>>,
    /// The delivery of each row. Empty for a statement that may touch anything.
    numbers: Vec<i64>,
}

impl Deferred {
    pub fn push(&mut self, sql: &str, rows: &[&[Param<'_>]]) {
        if !rows.is_empty() {
            let rows = rows.iter().copied().map(copy_of).collect();
            self.0.push(Write { sql: sql.to_owned(), rows, numbers: Vec::new() });
        }
    }

    /// Joins an earlier write with the same statement, unless it would overtake one that may touch its row.
    pub fn push_row(&mut self, sql: &str, params: &[Param<'_>]) {
        let [Param::Int(number), ..] = *params else { return self.push(sql, &[params]) };
        let can_overtake = |write: &&mut Write| {
            !write.numbers.is_empty()
                && (table_of(&write.sql) != table_of(sql) || !write.numbers.contains(&number))
        };
        match self.0.iter_mut().rev().take_while(can_overtake).find(|write| write.sql == sql) {
            Some(write) => {
                write.rows.push(copy_of(params));
                write.numbers.push(number);
            }
            None => {
                self.0.push(Write { sql: sql.to_owned(), rows: vec![copy_of(params)], numbers: vec![number] })
            }
        }
    }
}

impl Write {
    /// The statement for all its rows, which takes an array for each parameter of these types.
    pub fn joined_sql(&self, types: &[Type]) -> String {
        let arrays: Vec<_> = (1..).zip(types).map(|(index, kind)| format!("?{index}::{kind}[]")).collect();
        let (head, values) = self.sql.split_once("(?").unwrap_or_default();
        let (_, tail) = values.split_once(')').unwrap_or_default();
        match head.strip_suffix("VALUES ") {
            Some(head) => format!("{head}SELECT * FROM unnest({}){tail}", arrays.join(", ")),
            // Without a join, so that no plan reads the whole table.
            None => {
                let values: Vec<_> = arrays.iter().skip(1).map(|array| format!("({array})[place]")).collect();
                format!(
                    "{head}(SELECT {} FROM array_position(?1::int8[], number) AS place) WHERE number = ANY(?1::int8[])",
                    values.join(", ")
                )
            }
        }
    }

    pub fn columns(&self) -> Vec<Vec<Param<'_>>> {
        let column = |index| self.rows.iter().filter_map(|row| row.get(index)).map(Cell::as_param).collect();
        (0..self.rows.first().map_or(0, Vec::len)).map(column).collect()
    }
}

fn copy_of(params: &[Param<'_>]) -> Vec<Cell> {
    params.iter().map(Cell::copy_of).collect()
}

fn table_of(sql: &str) -> Option<&str> {
    sql.split(' ').find(|word| !matches!(*word, "INSERT" | "INTO" | "UPDATE"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::queue::store::database::params;

    #[test]
    fn rows_are_joined_unless_one_would_overtake_a_write_to_its_own_row() {
        let [state, progress, note] = ["UPDATE items SET (a)", "UPDATE items SET (b)", "INSERT INTO notes"];
        let mut deferred = Deferred::default();
        for (sql, number) in
            [(state, 1), (note, 1), (progress, 3), (state, 2), (note, 2), (state, 3), (note, 2)]
        {
            deferred.push_row(sql, params![number as i64]);
        }
        deferred.push("DELETE FROM notes", &[&[]]);
        deferred.push_row(note, params![4_i64]);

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
