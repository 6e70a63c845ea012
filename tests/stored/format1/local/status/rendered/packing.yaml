kind: PackJob
name: ed3ab6d6c73b6c9d1e90f8c5
args:
- pack
- acme/packing
- --revision=8fe29a9a656e7d9c9aa8d6407eeb34a1d1fdb81a
- --quantization=none
- --to=/srv/state/store/demo/ed3ab6d6c73b6c9d1e90f8c5
