//! Random tables, read back by the `parquet` crate's own decoders.

use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRng};

use super::File;
use crate::table::{Column, Kind, Table};

#[derive(Clone, Debug, PartialEq)]
enum Cell {
    Null,
    Word(i64),
    Bytes(Vec<u8>),
    Many(Vec<Cell>),
}

fn random_column(name: String, depth: u32, rng: &mut TestRng) -> Column {
    let leaves = [Kind::Bool, Kind::Int, Kind::Unsigned, Kind::Float, Kind::Text, Kind::Bytes];
    match rng.next_u32() as usize % if depth < 3 { 10 } else { 6 } {
        6 | 7 => Column::list(name, random_column(String::new(), depth + 1, rng)),
        8 | 9 => {
            let member = |index| random_column(format!("m{index}"), depth + 1, rng);
            Column::structure(name, (0..2).map(member).collect())
        }
        leaf => Column::new(name, leaves[leaf]),
    }
}

/// Pushes a value of up to `bits` bits, or with a chance of `nulls` in 4 a null.
fn push(column: &mut Column, (bits, nulls): (u32, u32), rng: &mut TestRng) -> Cell {
    let word = rng.next_u64().unbounded_shr(64 - bits) as i64;
    if rng.next_u32() % 4 < nulls {
        column.push(None);
        return Cell::Null;
    }
    let (word, parts) = match column.kind {
        Kind::Text | Kind::Bytes => {
            let text = format!("é{word}");
            column.push_text(Some(&text));
            return Cell::Bytes(text.into());
        }
        Kind::List => (word & 3, vec![0; word as usize & 3]),
        Kind::Struct => (0, vec![0, 1]),
        kind => {
            let word = if kind == Kind::Bool { word & 1 } else { word };
            column.push(Some(word));
            return Cell::Word(word);
        }
    };
    column.push(Some(word));
    Cell::Many(parts.iter().map(|&at| push(&mut column.children[at], (bits, nulls), rng)).collect())
}

fn cell(field: &Field) -> Cell {
    match field {
        Field::Null => Cell::Null,
        &Field::Bool(value) => Cell::Word(value.into()),
        &Field::Long(value) => Cell::Word(value),
        &Field::ULong(value) => Cell::Word(value as i64),
        &Field::Double(value) => Cell::Word(value.to_bits() as i64),
        Field::Str(text) => Cell::Bytes(text.clone().into()),
        Field::Bytes(bytes) => Cell::Bytes(bytes.data().into()),
        Field::ListInternal(list) => Cell::Many(list.elements().iter().map(cell).collect()),
        Field::Group(row) => Cell::Many(row.get_column_iter().map(|(_, one)| cell(one)).collect()),
        other => panic!("{other:?}"),
    }
}

#[derive(Clone, Copy, Debug)]
enum Then {
    Nothing,
    EndPage,
    EndGroup,
}

proptest! {
    #![proptest_config(Config { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// Each stretch may add a column, and leaves some columns out.
    #[test]
    fn what_is_written_is_read(
        stretches in vec((0..300_usize, (0..=64_u32, 0..5_u32), prop::sample::select(&[Then::Nothing, Then::EndPage, Then::EndGroup][..])), 1..5),
        mut rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut table = Table::new(Vec::new(), File::new(path.to_path_buf()));
        let mut expected = Vec::<Vec<Cell>>::new();
        for (index, (rows, (bits, nulls), then)) in stretches.into_iter().enumerate() {
            table.columns.push(random_column(format!("c{index}"), 0, &mut rng));
            let left_out = rng.next_u32() as usize % 8;
            for _ in 0..rows {
                let fill = |(index, column): (usize, &mut Column)| {
                    if index == left_out {
                        return Cell::Null;
                    }
                    column.pad(table.rows);
                    push(column, (bits, nulls), &mut rng)
                };
                expected.push(table.columns.iter_mut().enumerate().map(fill).collect());
                table.rows += 1;
            }
            match then {
                Then::Nothing => {}
                Then::EndPage => table.hand_over().unwrap(),
                Then::EndGroup => table.settle().unwrap(),
            }
        }
        expected.iter_mut().for_each(|row| row.resize(table.columns.len(), Cell::Null));
        File::finish(table).unwrap();

        let rows = SerializedFileReader::try_from(&*path).unwrap().into_iter();
        let rows = rows.map(|row| row.unwrap().get_column_iter().map(|(_, one)| cell(one)).collect());
        prop_assert_eq!(rows.collect::<Vec<Vec<_>>>(), expected);
    }
}
