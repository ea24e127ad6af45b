//! The B+tree as a store.

use nearpage::Result;
use nearpage_access::{BTree, Direction};

use super::{Session, Setup, Store};
use crate::failure;

pub(crate) struct Tree(BTree);

impl Store for Tree {
    const NAME: &'static str = "nearpage";

    type Local = ();

    fn open(setup: &Setup<'_>) -> failure::Result<Self> {
        let tree = BTree::open(setup.relation(BTree::KIND)?)?;
        if tree.relation().pages() == 0 {
            tree.load(&setup.engine().worker()?, setup.records()?)?;
        }
        Ok(Self(tree))
    }

    fn local(&self) -> Result<()> {
        Ok(())
    }

    #[inline]
    async fn get(&self, session: &Session<'_>, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let found = match session.is_blocking() {
            true => self.0.get(session.worker(), key, value)?,
            false => self.0.get_async(session.worker(), key, value).await?,
        };
        Ok(found.is_some())
    }

    #[inline]
    async fn get_many(
        &self,
        session: &Session<'_>,
        keys: &[impl AsRef<[u8]>],
        _: &mut Vec<u8>,
        mut visit: impl FnMut(Option<&[u8]>),
    ) -> Result<()> {
        let visit = |_, value: Option<&[u8]>| visit(value);
        match session.is_blocking() {
            true => self.0.get_many(session.worker(), keys, visit),
            false => self.0.get_many_async(session.worker(), keys, visit).await,
        }
    }

    async fn insert(&self, session: &Session<'_>, key: &[u8], value: &[u8]) -> Result<()> {
        let insert = session.atomically(|change| self.0.insert(change, key, value));
        insert.await.map(drop)
    }

    async fn update(
        &self,
        session: &Session<'_>,
        key: &[u8],
        offset: usize,
        bytes: &[u8],
    ) -> Result<bool> {
        let update = session.atomically(|change| self.0.update(change, key, offset, bytes));
        update.await
    }

    async fn scan(
        &self,
        session: &Session<'_>,
        start: &[u8],
        limit: usize,
        mut visit: impl FnMut(&[u8], &[u8]),
    ) -> Result<()> {
        let mut cursor = self.0.range(session.worker(), start.., Direction::Forward);
        for _ in 0..limit {
            let entry = match session.is_blocking() {
                true => cursor.next()?,
                false => cursor.next_async().await?,
            };
            let Some((key, value)) = entry else { break };
            visit(key, value);
        }
        Ok(())
    }
}
