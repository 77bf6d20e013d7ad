"""A study's data, model and question as jobs, and the guards that stop a faulty one."""
