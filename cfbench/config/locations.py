"""An earlier home of these names."""

from cfbench.config.yaml_files import CONF_DIR, STUDY_DIR

__all__ = ["CONF_DIR", "STUDY_DIR"]
