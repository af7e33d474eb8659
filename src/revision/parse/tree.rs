//! A document whose keys keep their order, and whose scalars their spelling.

/// `S` is a scalar of the document's format.
#[derive(Clone)]
pub struct Node<S> {
    /// Which of the merged files it is from.
    pub layer: usize,
    /// Of its key, if it has one.
    pub line: usize,
    /// YAML's, as it is written.
    pub tag: Option<String>,
    pub shape: Shape<S>,
}

#[derive(Clone)]
pub enum Shape<S> {
    Scalar(S),
    List(Vec<Node<S>>),
    Map(Vec<Member<S>>),
}

#[derive(Clone)]
pub struct Member<S> {
    pub name: String,
    /// The name as it is written.
    pub key: String,
    pub node: Node<S>,
}

impl<S> Member<S> {
    pub fn new(name: String, key: String, line: usize, node: Node<S>) -> Self {
        Self { name, key, node: Node { line, ..node } }
    }
}

impl<S> Node<S> {
    pub fn new(line: usize, shape: Shape<S>) -> Self {
        Self { layer: 0, line, tag: None, shape }
    }

    pub fn set_layer(&mut self, layer: usize) {
        self.layer = layer;
        match &mut self.shape {
            Shape::Scalar(_) => {}
            Shape::List(items) => items.iter_mut().for_each(|item| item.set_layer(layer)),
            Shape::Map(members) => members.iter_mut().for_each(|member| member.node.set_layer(layer)),
        }
    }

    /// The line of a field, or of the nearest thing around it.
    pub fn line_of(&self, field: &[String]) -> usize {
        let inner = field.split_first().and_then(|(step, rest)| {
            let node = match &self.shape {
                Shape::Scalar(_) => return None,
                Shape::List(items) => items.get(step.parse::<usize>().ok()?)?,
                Shape::Map(members) => &members.iter().rfind(|member| member.name == *step)?.node,
            };
            Some(node.line_of(rest))
        });
        inner.unwrap_or(self.line)
    }
}
