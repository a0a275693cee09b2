"""Shared rewritings of IR nodes, for engines that have no native form of them."""
