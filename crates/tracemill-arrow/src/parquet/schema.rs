//! Columns as Parquet's types.

use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::table::{Column, Kind};

pub fn of(columns: &[Column]) -> Result<SchemaDescriptor> {
    let root = Type::group_type_builder("schema").with_fields(fields(columns)?).build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

/// The columns that have values of their own, in the order of the schema.
pub fn leaves(columns: &[Column]) -> Vec<&Column> {
    let of = |column| if is_leaf(column) { vec![column] } else { leaves(&column.children) };
    columns.iter().flat_map(of).collect()
}

fn is_leaf(column: &Column) -> bool {
    column.children.is_empty()
}

fn fields(columns: &[Column]) -> Result<Vec<TypePtr>> {
    columns.iter().map(|column| field(column).map(Arc::new)).collect()
}

fn field(column: &Column) -> Result<Type> {
    let group = Type::group_type_builder(&column.name).with_repetition(Repetition::OPTIONAL);
    let (physical, logical) = match column.kind {
        Kind::Bool => (Physical::BOOLEAN, None),
        Kind::Int => (Physical::INT64, None),
        Kind::Unsigned => (Physical::INT64, Some(LogicalType::integer(64, false))),
        Kind::Float => (Physical::DOUBLE, None),
        Kind::Text | Kind::SharedText => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
        Kind::Bytes => (Physical::BYTE_ARRAY, None),
        Kind::Struct => return group.with_fields(fields(&column.children)?).build(),
        Kind::List => {
            let repeated = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
            let repeated = Arc::new(repeated.with_fields(fields(&column.children)?).build()?);
            return group
                .with_logical_type(Some(LogicalType::List))
                .with_fields(vec![repeated])
                .build();
        }
    };
    let leaf = Type::primitive_type_builder(&column.name, physical);
    leaf.with_repetition(Repetition::OPTIONAL).with_logical_type(logical).build()
}
