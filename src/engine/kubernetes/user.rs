//! A job's `user` as numbers, which are all that Kubernetes takes.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct User {
    pub id: u32,
    pub group: Option<u32>,
}

impl User {
    /// Reads `USER[:GROUP]`, looking names up in the text of `/etc/passwd` and `/etc/group`.
    pub fn find(text: &str, users: &str, groups: &str) -> Option<Self> {
        let number = |name: &str, table: &str| match name {
            "root" => Some(0),
            _ => name.parse().ok().or_else(|| {
                let rest =
                    table.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
                rest.split(':').nth(1)?.parse().ok()
            }),
        };
        Some(match text.split_once(':') {
            Some((user, group)) => {
                Self { id: number(user, users)?, group: Some(number(group, groups)?) }
            }
            None => Self { id: number(text, users)?, group: None },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_need_the_images_tables() {
        assert_eq!(User::find("7:root", "", ""), Some(User { id: 7, group: Some(0) }));
        assert_eq!(User::find("ci", "", ""), None);
        let found = User::find("ci:video", "cid:x:1:1::/:\nci:x:2:3::/:\n", "video:x:44:ci\n");
        assert_eq!(found, Some(User { id: 2, group: Some(44) }));
    }
}
