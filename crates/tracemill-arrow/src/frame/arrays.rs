//! Columns as Arrow arrays.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int32DictionaryArray, Int64Array,
    LargeBinaryArray, LargeListArray, LargeStringArray, RecordBatch, StructArray, UInt64Array,
    new_null_array,
};
use arrow_buffer::{NullBuffer, NullBufferBuilder, OffsetBuffer};
use arrow_schema::{ArrowError, DataType, Field, Fields, SchemaRef};
use tracemill::{Error, Result};

use crate::table::{Column, Kind, Sink};

/// The rows of each batch, and its arrays. One that would be all null is left out.
#[derive(Default)]
pub struct Arrays {
    batches: Vec<(usize, Vec<Option<ArrayRef>>)>,
    is_full: bool,
}

impl Sink for Arrays {
    const ROWS: usize = 1 << 15;

    fn take(&mut self, columns: &mut [Column], rows: usize) -> Result<()> {
        let array = |column: &mut Column| {
            (column.nulls.len() < column.words.len()).then(|| {
                column.pad(rows);
                array(column)
            })
        };
        let arrays = columns.iter_mut().map(array).map(Option::transpose);
        self.batches.push((rows, arrays.collect::<Result<_, _>>().map_err(failure)?));
        self.is_full = true;
        Ok(())
    }

    fn settle(&mut self, _: &[Column]) -> Result<()> {
        self.is_full = false;
        Ok(())
    }

    /// Each batch has dictionaries of its own.
    fn is_full(&self) -> bool {
        self.is_full
    }

    fn bytes(&self) -> usize {
        0
    }
}

impl Arrays {
    pub fn into_batches(self, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        // In a table of many types most arrays are all null, so those share their memory.
        let most = self.batches.iter().map(|&(rows, _)| rows).max().unwrap_or(0);
        let mut nulls = HashMap::new();
        let batch = |(rows, arrays): (usize, Vec<Option<ArrayRef>>)| {
            let arrays = arrays.into_iter().chain(std::iter::repeat(None));
            let arrays = schema.fields().iter().zip(arrays).map(|(field, array)| {
                let of = field.data_type();
                array.unwrap_or_else(|| {
                    nulls.entry(of).or_insert_with(|| new_null_array(of, most)).slice(0, rows)
                })
            });
            RecordBatch::try_new(schema.clone(), arrays.collect()).map_err(failure)
        };
        self.batches.into_iter().map(batch).collect()
    }
}

fn failure(error: ArrowError) -> Error {
    Error::Output(std::io::Error::other(error))
}

pub fn fields(columns: &[Column]) -> Fields {
    columns.iter().map(field).collect()
}

fn field(column: &Column) -> Field {
    let data_type = match column.kind {
        Kind::Bool => DataType::Boolean,
        Kind::Int => DataType::Int64,
        Kind::Unsigned => DataType::UInt64,
        Kind::Float => DataType::Float64,
        Kind::Text => DataType::LargeUtf8,
        Kind::SharedText => {
            DataType::Dictionary(DataType::Int32.into(), DataType::LargeUtf8.into())
        }
        Kind::Bytes => DataType::LargeBinary,
        Kind::List => DataType::LargeList(field(&column.children[0]).into()),
        Kind::Struct => DataType::Struct(fields(&column.children)),
    };
    Field::new(&column.name, data_type, true)
}

fn array(column: &Column) -> Result<ArrayRef, ArrowError> {
    let (words, nulls) = (|| column.words.iter().copied(), nulls(column));
    Ok(match column.kind {
        Kind::Bool => Arc::new(BooleanArray::new(words().map(|word| word != 0).collect(), nulls)),
        Kind::Int => Arc::new(Int64Array::new(words().collect(), nulls)),
        Kind::Unsigned => {
            Arc::new(UInt64Array::new(words().map(|word| word as u64).collect(), nulls))
        }
        Kind::Float => Arc::new(Float64Array::new(
            words().map(|word| f64::from_bits(word as u64)).collect(),
            nulls,
        )),
        Kind::Text => Arc::new(LargeStringArray::try_from_binary(spelt_out(column, nulls))?),
        Kind::Bytes => Arc::new(spelt_out(column, nulls)),
        Kind::SharedText => {
            let entries = LargeBinaryArray::from_iter_values(&column.dictionary.entries);
            let codes = Int32Array::new(words().map(|word| word as i32).collect(), nulls);
            let entries = Arc::new(LargeStringArray::try_from_binary(entries)?);
            Arc::new(Int32DictionaryArray::try_new(codes, entries)?)
        }
        Kind::List => {
            let offsets = OffsetBuffer::from_lengths(words().map(|word| word as usize));
            let element = &column.children[0];
            Arc::new(LargeListArray::try_new(
                field(element).into(),
                offsets,
                array(element)?,
                nulls,
            )?)
        }
        Kind::Struct => {
            let members = column.children.iter().map(array).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new(fields(&column.children), members, nulls)?)
        }
    })
}

fn nulls(column: &Column) -> Option<NullBuffer> {
    let mut builder = NullBufferBuilder::new_with_len(column.words.len());
    column.nulls.iter().for_each(|&null| builder.set_bit(null as usize, false));
    builder.finish()
}

/// The entry for each code.
fn spelt_out(column: &Column, nulls: Option<NullBuffer>) -> LargeBinaryArray {
    let entry = |(index, &code): (usize, &i64)| match &nulls {
        Some(nulls) if nulls.is_null(index) => &[][..],
        _ => &column.dictionary.entries[code as usize],
    };
    let entries = || column.words.iter().enumerate().map(entry);
    let offsets = OffsetBuffer::from_lengths(entries().map(<[u8]>::len));
    let mut bytes = Vec::with_capacity(offsets[column.words.len()] as usize);
    entries().for_each(|entry| bytes.extend_from_slice(entry));
    LargeBinaryArray::new(offsets, bytes.into(), nulls)
}
