"""From a path, a URL or a Hub id to records: what task files and trace files share."""
