"""Plain FastAPI under uvicorn. With a worker for each core, inference in the handler is fastest."""

from functools import cache

import uvicorn
from fastapi import FastAPI, Request
from model import PORT, WORKERS, Model

app, loaded = FastAPI(), cache(Model)


@app.post("/classify")
async def classify(request: Request) -> dict:
    model = loaded()
    return model.predict([model.decode(await request.body())])[0]


if __name__ == "__main__":
    uvicorn.run("with_fastapi:app", host="127.0.0.1", port=PORT, workers=WORKERS, access_log=False)
