"""The part of nccl-doctor that runs inside a Python job. Nothing here is for a job to import."""
