"""Tests of the point treatment family."""
