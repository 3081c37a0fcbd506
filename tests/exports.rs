//! Real exports, and the site files that `init` drafts from them.
