"""Who acts in an episode: a team of Misstep's own, or a user's agents behind the gateway."""
