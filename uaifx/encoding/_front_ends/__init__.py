"""The protocols of standard chat front ends, translated from our records and read into ours."""
