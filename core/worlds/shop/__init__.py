"""The customer-service world: a small shop's database, and a policy that nothing in it enforces."""
