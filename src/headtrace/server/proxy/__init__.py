"""The routes that an upstream server answers, with the verdicts added."""
