"""The query service: `view_builder` turns snapshots into views, and `handler` runs requests against them."""
