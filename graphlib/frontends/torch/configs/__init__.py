"""Builds models from the configs of transformers, timm and diffusers, and fetches configs from the Hub."""
