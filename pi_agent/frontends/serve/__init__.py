"""`pi-agent serve`: one resident process that holds many sessions of a project, with nobody watching."""
