from uaifx import Env, Ok, ToolCall, Toolkit

ENV = Env.empty()


def calls(*names, **input):
    return [ToolCall(f"call{number}", name, input) for number, name in enumerate(names)]


def outcomes(results):
    return [result.value if isinstance(result, Ok) else result.kind for result in results]


async def results_of(kit, batch, **options):
    return await kit.run(batch, **options).drain().run(ENV)


async def result_of(one, *middleware, **input):
    kit = Toolkit.make(one)
    for layer in middleware:
        kit = kit.wrap(layer)
    (result,) = await results_of(kit, calls(one.name, **input))
    return result
