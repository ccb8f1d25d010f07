//! Columns as Arrow arrays.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int32Array, Int32DictionaryArray, Int64Array,
    LargeBinaryArray, LargeListArray, LargeStringArray, RecordBatch, StructArray, UInt64Array,
    new_null_array,
};
use arrow_buffer::{
    ArrowNativeType, BooleanBuffer, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer,
};
use arrow_schema::{ArrowError, DataType, Field, Fields, SchemaRef};
use tracemill::{Error, Result};

use crate::table::{Column, Kind, Sink};

/// The rows of each batch, and a piece for each column that the table had then.
type Batch = (usize, Vec<Piece>);

/// One column of one batch.
enum Piece {
    Array(ArrayRef),
    /// This text throughout, or null. Most are of these, so they share their memory.
    Same(Option<Arc<[u8]>>),
}

#[derive(Default)]
pub struct Arrays {
    batches: Vec<Batch>,
    /// Makes the latest batch while the next is filled.
    maker: Option<JoinHandle<Result<Batch, ArrowError>>>,
}

impl Sink for Arrays {
    const ROWS: usize = 1 << 15;

    /// It takes the dictionaries too, so it never needs to settle.
    fn take(&mut self, columns: &mut [Column], rows: usize) -> Result<()> {
        let take = |column: &mut Column| {
            let mut next = column.like();
            // Growing would copy the words, and touch twice the memory.
            next.words.reserve_exact(column.words.len() + column.words.len() / 32);
            std::mem::replace(column, next)
        };
        let columns: Vec<_> = columns.iter_mut().map(take).collect();
        self.catch_up()?;
        let maker = thread::Builder::new().name("arrays".into()).spawn(move || {
            let pieces = columns.into_iter().map(|column| piece(column, rows));
            Ok((rows, pieces.collect::<Result<_, _>>()?))
        });
        self.maker = Some(maker.map_err(Error::Output)?);
        Ok(())
    }

    fn settle(&mut self, _: &[Column]) -> Result<()> {
        Ok(())
    }

    fn is_full(&self) -> bool {
        false
    }

    fn bytes(&self) -> usize {
        0
    }
}

impl Arrays {
    pub fn into_batches(mut self, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
        self.catch_up()?;
        let most = self.batches.iter().map(|&(rows, _)| rows).max().unwrap_or(0);
        let mut shared = HashMap::new();
        let batch = |(rows, pieces): Batch| {
            let pieces = pieces.into_iter().chain(std::iter::repeat_with(|| Piece::Same(None)));
            let arrays = schema.fields().iter().zip(pieces).map(|(field, piece)| match piece {
                Piece::Array(array) => array,
                Piece::Same(text) => {
                    let whole = shared.entry((field.data_type(), text));
                    whole.or_insert_with_key(|(of, text)| repeated(of, text, most)).slice(0, rows)
                }
            });
            RecordBatch::try_new(schema.clone(), arrays.collect()).map_err(failure)
        };
        self.batches.into_iter().map(batch).collect()
    }

    fn catch_up(&mut self) -> Result<()> {
        let Some(maker) = self.maker.take() else { return Ok(()) };
        let batch = tracemill_model::joined(maker.join());
        batch.map(|batch| self.batches.push(batch)).map_err(failure)
    }
}

fn piece(mut column: Column, rows: usize) -> Result<Piece, ArrowError> {
    let nulls = column.nulls.count();
    let is_full_text = column.kind == Kind::Text && nulls == 0 && column.words.len() == rows;
    Ok(match &column.dictionary.entries[..] {
        _ if nulls == column.words.len() => Piece::Same(None),
        [text] if is_full_text && rows >= Arrays::ROWS => Piece::Same(Some(text.clone())),
        _ => {
            column.pad(rows);
            Piece::Array(array(column)?)
        }
    })
}

fn repeated(of: &DataType, text: &Option<Arc<[u8]>>, rows: usize) -> ArrayRef {
    match text.as_deref().map(String::from_utf8_lossy) {
        Some(text) => Arc::new(LargeStringArray::new_repeated(text, rows)),
        None => new_null_array(of, rows),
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

fn array(column: Column) -> Result<ArrayRef, ArrowError> {
    let (rows, members) = (column.words.len(), fields(&column.children));
    let nulls = (column.nulls.count() > 0).then(|| {
        let words = column.nulls.0.iter().chain(std::iter::repeat(&0)).take(rows.div_ceil(64));
        let valid: Vec<_> = words.map(|word| (!word).to_le()).collect();
        NullBuffer::new(BooleanBuffer::new(valid.into(), 0, rows))
    });
    let words = || column.words.iter().copied();
    Ok(match column.kind {
        Kind::Bool => Arc::new(BooleanArray::new(words().map(|word| word != 0).collect(), nulls)),
        Kind::Int => Arc::new(Int64Array::new(kept(column.words), nulls)),
        Kind::Unsigned => Arc::new(UInt64Array::new(kept(column.words), nulls)),
        Kind::Float => Arc::new(Float64Array::new(kept(column.words), nulls)),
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
            let elements = arrays(column.children)?.remove(0);
            Arc::new(LargeListArray::try_new(members[0].clone(), offsets, elements, nulls)?)
        }
        Kind::Struct => Arc::new(StructArray::try_new(members, arrays(column.children)?, nulls)?),
    })
}

fn arrays(columns: Vec<Column>) -> Result<Vec<ArrayRef>, ArrowError> {
    columns.into_iter().map(array).collect()
}

/// The same memory, as numbers of any type of that size.
fn kept<T: ArrowNativeType>(mut words: Vec<i64>) -> ScalarBuffer<T> {
    words.shrink_to_fit();
    Buffer::from_vec(words).into()
}

/// The entry for each code. A short one is copied with its padding, and a null as an empty one, so
/// that there is neither a call nor a branch to mispredict.
fn spelt_out(column: Column, nulls: Option<NullBuffer>) -> LargeBinaryArray {
    const SHORT: usize = 32;
    let Column { mut words, dictionary, nulls: is_null, .. } = column;
    let head = |entry: &[u8]| {
        let (mut head, length) = ([0; SHORT], entry.len().min(SHORT));
        head[..length].copy_from_slice(&entry[..length]);
        (head, entry.len())
    };
    let entries = || dictionary.entries.iter().map(|entry| &entry[..]);
    let heads: Vec<_> = [&[][..]].into_iter().chain(entries()).map(head).collect();
    let mut length = 0;
    for (row, word) in words.iter_mut().enumerate() {
        *word += i64::from(!is_null.contains(row));
        length += heads[*word as usize].1;
    }
    let (mut bytes, mut at) = (vec![0; length + SHORT], 0);
    let copy = |&index: &i64| {
        let (head, length) = &heads[index as usize];
        bytes[at..at + SHORT].copy_from_slice(head);
        if *length > SHORT {
            bytes[at..at + length].copy_from_slice(&dictionary.entries[index as usize - 1]);
        }
        at += length;
        at as i64
    };
    let offsets: Vec<_> = [0].into_iter().chain(words.iter().map(copy)).collect();
    bytes.truncate(length);
    LargeBinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)
}
