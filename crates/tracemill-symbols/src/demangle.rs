//! The names of C++ and Rust, as their programmers wrote them.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// A mangled name can refer back to its own parts, and so double with every few bytes.
const MAX_BYTES: usize = 4096;

/// `symbol` without its parameters and its hash; `None` if it is not mangled, or is too long.
pub fn demangle(symbol: &str) -> Option<String> {
    let mut name = Bounded(String::new());
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    } else if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        write!(name, "{rust:#}").ok()?;
    } else {
        let options = DemangleOptions::new().no_params().no_return_type();
        Symbol::new(symbol).ok()?.structured_demangle(&mut name, &options).ok()?;
    }
    Some(name.0)
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_BYTES { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}

#[test]
fn both_languages_are_demangled_and_other_names_are_left() {
    for (symbol, name) in [
        ("_ZN4shop5Index4lockEi", Some("shop::Index::lock")),
        ("_ZN4shop5index4lock17h0123456789abcdefE", Some("shop::index::lock")),
        ("_RNvNtCs1234_4shop5index4lock", Some("shop::index::lock")),
        ("lock", None),
        ("_Z", None),
    ] {
        assert_eq!(demangle(symbol).as_deref(), name);
    }
}

#[test]
fn a_name_that_keeps_doubling_is_given_up() {
    let doubling = |levels: u32| {
        let pair = |level| format!("S0_IS{0}_S{0}_E", char::from_digit(level, 36).unwrap());
        let pairs = (1..=levels).map(pair).collect::<String>().to_uppercase();
        demangle(&format!("_Z1fI1pIiiE{pairs}Evv"))
    };
    assert_eq!(doubling(1).unwrap().replace(' ', ""), "f<p<int,int>,p<p<int,int>,p<int,int>>>");
    assert_eq!(doubling(35), None);
}
