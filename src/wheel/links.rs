//! Replaces a link in another step's files with what it leads to, as a wheel holds no links.

use crate::files::{FileNode, Node, Tree};

/// For one path, as on Linux.
const MOST_HOPS: usize = 40;
/// For all that one link leads to, which ends a loop through several folders.
const MOST_HOPS_IN_ALL: usize = 4000;

/// The files that stand for the link at `path`, or else what it is a link to.
pub fn follow_link(tree: &Tree, path: &str) -> Result<Vec<(String, FileNode)>, &'static str> {
    let mut found = Vec::new();
    let mut hops = 0;
    let mut pending = vec![(path.to_owned(), path.to_owned())];
    while let Some((shown, link)) = pending.pop() {
        let target = resolve(tree, &link, &mut hops)?;
        if let Some(Node::File(file)) = tree.get(&target) {
            found.push((shown, *file));
            continue;
        }
        let folder = format!("{target}/");
        if target.is_empty() || link.starts_with(&folder) {
            return Err("a folder that holds it");
        }
        let mut below = tree
            .iter()
            .filter_map(|(path, node)| Some((path, path.strip_prefix(&folder)?, node)))
            .peekable();
        if below.peek().is_none() && tree.get(&target).is_none() {
            return Err("nothing");
        }
        for (path, rest, node) in below {
            match node {
                Node::File(file) => found.push((format!("{shown}/{rest}"), *file)),
                Node::Link(_) => pending.push((format!("{shown}/{rest}"), path.to_owned())),
                Node::Folder => {}
            }
        }
    }
    Ok(found)
}

/// `path` without any link in it. The top of the tree is also the root of absolute links.
fn resolve(tree: &Tree, path: &str, hops: &mut usize) -> Result<String, &'static str> {
    let mut done = Vec::new();
    let mut rest: Vec<&str> = path.rsplit('/').collect();
    let limit = MOST_HOPS_IN_ALL.min(*hops + MOST_HOPS);
    while let Some(part) = rest.pop() {
        match part {
            "" | "." => continue,
            ".." => drop(done.pop().ok_or("something outside the step's files")?),
            _ => done.push(part),
        }
        if let Some(Node::Link(target)) = tree.get(&done.join("/")) {
            *hops += 1;
            if *hops > limit {
                return Err("a loop of links");
            }
            done.truncate(if target.starts_with('/') { 0 } else { done.len() - 1 });
            rest.extend(target.rsplit('/'));
        }
    }
    Ok(done.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;

    fn follow(links: &[(&str, &str)]) -> Result<Vec<String>, &'static str> {
        let mut tree = Tree::default();
        let file = FileNode { sha256: Digest::of(""), size: 0, executable: false };
        tree.insert("lib/a.so.1".into(), Node::File(file)).unwrap();
        for (path, target) in links {
            tree.insert((*path).into(), Node::Link((*target).into())).unwrap();
        }
        Ok(follow_link(&tree, links[0].0)?.into_iter().map(|(path, _)| path).collect())
    }

    #[test]
    fn links_become_copies() {
        assert_eq!(follow(&[("lib/a.so", "a.so.1")]).unwrap(), ["lib/a.so"]);
        assert_eq!(follow(&[("bin/a", "../lib64/a.so.1"), ("lib64", "/lib")]).unwrap(), ["bin/a"]);
        assert_eq!(
            follow(&[("lib64", "lib"), ("lib/a.so", "a.so.1")]).unwrap(),
            ["lib64/a.so.1", "lib64/a.so"]
        );
    }

    #[test]
    fn links_that_lead_nowhere_are_refused() {
        assert_eq!(follow(&[("a", "gone")]), Err("nothing"));
        assert_eq!(follow(&[("a", "../a")]), Err("something outside the step's files"));
        assert_eq!(follow(&[("a", "b"), ("b", "a")]), Err("a loop of links"));
        assert_eq!(follow(&[("lib/up", ".")]), Err("a folder that holds it"));
        assert_eq!(follow(&[("x/y", "../z"), ("z/w", "../x")]), Err("a loop of links"));
    }
}
