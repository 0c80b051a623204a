"""The sections of the file pipelines."""

from pydantic import BaseModel


class PipelineSections(BaseModel):
    pass
