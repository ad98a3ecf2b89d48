//! Evaluates an XPath expression on a document.

use itertools::Itertools;
use roxmltree::{Document, Node};

use super::syntax::{Axis, Expr, Test};
use crate::bail;
use crate::error::Result;

/// A node, or the attribute of it that has this place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item<'a>(Node<'a, 'a>, Option<usize>);

#[derive(Clone)]
pub enum Value<'a> {
    /// In document order.
    Nodes(Vec<Item<'a>>),
    Boolean(bool),
    Number(f64),
    Text(String),
}

pub fn evaluate<'a>(expr: &Expr, document: &'a Document<'a>) -> Result<Value<'a>> {
    Focus { item: Item(document.root(), None), position: 1, size: 1 }.evaluate(expr)
}

impl<'a> Item<'a> {
    fn attribute(self) -> Option<roxmltree::Attribute<'a, 'a>> {
        self.0.attributes().nth(self.1?)
    }

    /// The DOM's node value, which an element lacks.
    fn own_text(self) -> Option<&'a str> {
        let text = self.0.text().filter(|_| !self.0.is_element());
        self.attribute().map(|attribute| attribute.value()).or(text)
    }

    fn text(self) -> String {
        let inner =
            || self.0.descendants().filter(Node::is_text).filter_map(|node| node.text()).collect();
        self.own_text().map_or_else(inner, String::from)
    }

    fn name(self) -> &'a str {
        self.attribute().map_or(self.0.tag_name().name(), |attribute| attribute.name())
    }

    fn passes(self, test: &Test) -> bool {
        match test {
            Test::Name(name) => self.0.is_element() && (name == "*" || name == self.name()),
            Test::Text => self.0.is_text(),
            Test::Comment => self.0.is_comment(),
            Test::Any => true,
        }
    }

    /// The nodes on an axis, the nearest first.
    fn along(self, axis: Axis) -> Vec<Self> {
        let Self(node, attribute) = self;
        let (above, all) = (usize::from(attribute.is_none()), node.document().descendants());
        let nodes = match axis {
            Axis::Itself => return vec![self],
            Axis::Parent => node.ancestors().skip(above).take(1).collect_vec(),
            Axis::Ancestor => node.ancestors().skip(above).collect(),
            Axis::AncestorOrSelf => node.ancestors().collect(),
            _ if attribute.is_some() => Vec::new(),
            Axis::Attribute => {
                return (0..node.attributes().len()).map(|at| Self(node, Some(at))).collect();
            }
            Axis::Child => node.children().collect(),
            Axis::Descendant => node.descendants().skip(1).collect(),
            Axis::DescendantOrSelf => node.descendants().collect(),
            Axis::FollowingSibling => node.next_siblings().skip(1).collect(),
            Axis::PrecedingSibling => node.prev_siblings().skip(1).collect(),
            Axis::Following => {
                all.filter(|other| *other > node && !other.ancestors().contains(&node)).collect()
            }
            Axis::Preceding => all
                .rev()
                .filter(|other| *other < node && !node.ancestors().contains(other))
                .collect(),
        };
        nodes.into_iter().map(|node| Self(node, None)).collect()
    }
}

impl<'a> Value<'a> {
    pub fn node_values(self) -> impl Iterator<Item = &'a str> {
        self.nodes().into_iter().flatten().filter_map(Item::own_text)
    }

    fn nodes(self) -> Result<Vec<Item<'a>>> {
        match self {
            Self::Nodes(nodes) => Ok(nodes),
            other => {
                bail!(InvalidParameterValue, "XPath needs nodes, not the value {}", other.text())
            }
        }
    }

    pub fn text(&self) -> String {
        match self {
            Self::Nodes(nodes) => nodes.first().map(|node| node.text()).unwrap_or_default(),
            Self::Boolean(value) => value.to_string(),
            Self::Number(value) => (value + 0.0).to_string().replace("inf", "Infinity"),
            Self::Text(text) => text.clone(),
        }
    }

    pub fn number(&self) -> f64 {
        match self {
            Self::Number(value) => *value,
            Self::Boolean(value) => f64::from(*value),
            _ => {
                let text = self.text();
                text.trim()
                    .parse()
                    .ok()
                    .filter(|_| !text.contains(char::is_alphabetic))
                    .unwrap_or(f64::NAN)
            }
        }
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Nodes(nodes) => !nodes.is_empty(),
            Self::Boolean(value) => *value,
            Self::Number(value) => *value != 0.0 && !value.is_nan(),
            Self::Text(text) => !text.is_empty(),
        }
    }
}

/// A comparison holds for a set of nodes if it holds for any of them.
fn compare(operator: &str, a: &Value, b: &Value) -> bool {
    let equality = |is_equal: bool| is_equal == (operator == "=");
    match (a, b, operator) {
        (Value::Boolean(_), _, "=" | "!=") | (_, Value::Boolean(_), "=" | "!=") => {
            equality(a.is_true() == b.is_true())
        }
        (Value::Nodes(nodes), ..) => {
            nodes.iter().any(|node| compare(operator, &Value::Text(node.text()), b))
        }
        (_, Value::Nodes(nodes), _) => {
            nodes.iter().any(|node| compare(operator, a, &Value::Text(node.text())))
        }
        (Value::Text(a), Value::Text(b), "=" | "!=") => equality(a == b),
        (.., "=" | "!=") => equality(a.number() == b.number()),
        _ => a.number().partial_cmp(&b.number()).is_some_and(|order| match order {
            std::cmp::Ordering::Less => operator.starts_with('<'),
            std::cmp::Ordering::Equal => operator.ends_with('='),
            std::cmp::Ordering::Greater => operator.starts_with('>'),
        }),
    }
}

fn in_order(mut nodes: Vec<Item>) -> Value {
    nodes.sort();
    nodes.dedup();
    Value::Nodes(nodes)
}

fn filter<'a>(nodes: Vec<Item<'a>>, predicate: &Expr) -> Result<Vec<Item<'a>>> {
    let (size, mut kept) = (nodes.len(), Vec::new());
    for (position, item) in (1..).zip(nodes) {
        let passes = match (Focus { item, position, size }).evaluate(predicate)? {
            Value::Number(wanted) => wanted == position as f64,
            value => value.is_true(),
        };
        kept.extend(passes.then_some(item));
    }
    Ok(kept)
}

/// The node that an expression starts from, and its place among those being tested.
struct Focus<'a> {
    item: Item<'a>,
    position: usize,
    size: usize,
}

impl<'a> Focus<'a> {
    #[recursive::recursive]
    fn evaluate(&self, expr: &Expr) -> Result<Value<'a>> {
        Ok(match expr {
            Expr::Number(value) => Value::Number(*value),
            Expr::Text(text) => Value::Text(text.clone()),
            Expr::Root => Value::Nodes(vec![Item(self.item.0.document().root(), None)]),
            Expr::Context => Value::Nodes(vec![self.item]),
            Expr::Call(name, args) => {
                self.call(name, args.iter().map(|arg| self.evaluate(arg)).try_collect()?)?
            }
            Expr::Filter(parts) => {
                Value::Nodes(filter(self.evaluate(&parts[0])?.nodes()?, &parts[1])?)
            }
            Expr::Step { from, axis, test, predicates } => {
                let mut found = Vec::new();
                for item in self.evaluate(from)?.nodes()? {
                    let candidates =
                        item.along(*axis).into_iter().filter(|item| item.passes(test)).collect();
                    found.extend(predicates.iter().try_fold(candidates, filter)?);
                }
                in_order(found)
            }
            Expr::Binary(operator, sides) => {
                let (a, b) = (self.evaluate(&sides[0])?, self.evaluate(&sides[1])?);
                match *operator {
                    "or" => Value::Boolean(a.is_true() || b.is_true()),
                    "and" => Value::Boolean(a.is_true() && b.is_true()),
                    "+" => Value::Number(a.number() + b.number()),
                    "-" => Value::Number(a.number() - b.number()),
                    "*" => Value::Number(a.number() * b.number()),
                    "div" => Value::Number(a.number() / b.number()),
                    "mod" => Value::Number(a.number() % b.number()),
                    "|" => in_order([a.nodes()?, b.nodes()?].concat()),
                    _ => Value::Boolean(compare(operator, &a, &b)),
                }
            }
        })
    }

    fn call(&self, name: &str, args: Vec<Value<'a>>) -> Result<Value<'a>> {
        use Value::{Boolean, Number, Text};
        let first = args.first().cloned().unwrap_or_else(|| Value::Nodes(vec![self.item]));
        let round = |value: &Value| (value.number() + 0.5).floor();
        Ok(match (name, args.get(1..).unwrap_or_default()) {
            ("position", []) => Number(self.position as f64),
            ("last", []) => Number(self.size as f64),
            ("true" | "false", []) => Boolean(name == "true"),
            ("boolean" | "not", []) => Boolean(first.is_true() == (name == "boolean")),
            ("count", []) => Number(first.nodes()?.len() as f64),
            ("sum", []) => Number(
                first.nodes()?.iter().fold(0.0, |sum, node| sum + Text(node.text()).number()),
            ),
            ("name" | "local-name", []) => {
                Text(first.nodes()?.first().map_or("", |node| node.name()).to_owned())
            }
            ("number", []) => Number(first.number()),
            ("floor", []) => Number(first.number().floor()),
            ("ceiling", []) => Number(first.number().ceil()),
            ("round", []) => Number(round(&first)),
            ("string", []) => Text(first.text()),
            ("string-length", []) => Number(first.text().chars().count() as f64),
            ("normalize-space", []) => Text(first.text().split_whitespace().join(" ")),
            ("concat", [_, ..]) => Text(args.iter().map(Value::text).collect()),
            ("contains", [part]) => Boolean(first.text().contains(&part.text())),
            ("starts-with", [part]) => Boolean(first.text().starts_with(&part.text())),
            ("substring-before", [mark]) => {
                Text(first.text().split_once(&mark.text()).unwrap_or_default().0.to_owned())
            }
            ("substring-after", [mark]) => {
                Text(first.text().split_once(&mark.text()).unwrap_or_default().1.to_owned())
            }
            ("substring", [start, length @ ..]) => {
                let places =
                    round(start)..round(start) + length.first().map_or(f64::INFINITY, round);
                Text(
                    (1..)
                        .zip(first.text().chars())
                        .filter(|(at, _)| places.contains(&f64::from(*at)))
                        .map(|(_, kept)| kept)
                        .collect(),
                )
            }
            ("translate", [from, to]) => {
                let (from, to) = (from.text(), to.text());
                Text(
                    crate::functions::scalar::string::translate(&first.text(), &from, &to)
                        .collect(),
                )
            }
            _ => bail!(
                InvalidParameterValue,
                "XPath has no function {name} of {} arguments",
                args.len()
            ),
        })
    }
}
