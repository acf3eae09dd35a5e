import modelviz as mv

sequence = mv.Input("sequence", "u32[4, 8]")
model = mv.Model(mv.Embedding(vocab_size=65, embedding_size=65)(sequence), name="bigram")
