"""Where each part of an answer came from: the documents, or the model's memory."""
