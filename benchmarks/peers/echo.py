"""A gRPC server that returns what it is sent: echo.py HOST:PORT."""

import sys

import grpc
import uvloop


async def echo(request, context):
    return request


async def echo_stream(requests, context):
    async for request in requests:
        await context.write(request)


async def serve(address):
    handlers = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "EchoStream": grpc.stream_stream_rpc_method_handler(echo_stream),
    }
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("peer", handlers)])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1]))
