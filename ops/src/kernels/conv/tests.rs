use super::*;
use crate::kernels::simd::on_each_instruction_set;
use crate::kernels::testing::{assert_near, noise};
use crate::kernels::window::Span;

fn span(input: usize, kernel: usize, stride: usize, dilation: usize, pad: isize) -> Span {
    let output = (input.strict_add_signed(2 * pad) - dilation * (kernel - 1) - 1) / stride + 1;
    Span { input, output, kernel, stride, dilation, pad }
}

fn plane(down: Span, across: Span) -> Window {
    Window([Span::UNIT, down, across])
}

/// Windows with their batch, groups, and input and output channels of a group.
fn cases() -> Vec<(Window, [usize; 4])> {
    let same = |size, kernel| span(size, kernel, 1, 1, kernel as isize / 2);
    vec![
        (plane(same(5, 1), same(4, 1)), [2, 1, 19, 33]),
        (plane(same(5, 1), same(7, 1)), [2, 3, 4, 5]),
        (plane(span(7, 1, 2, 1, 0), span(8, 1, 2, 1, 0)), [1, 1, 10, 9]),
        (plane(same(7, 3), same(9, 3)), [3, 1, 17, 21]),
        (plane(same(34, 3), span(49, 3, 1, 1, 0)), [2, 1, 3, 10]),
        (plane(same(6, 5), span(9, 5, 1, 1, 4)), [1, 1, 9, 70]),
        (plane(span(11, 7, 2, 1, 3), span(12, 3, 3, 2, 1)), [2, 2, 3, 4]),
        (plane(span(9, 2, 2, 1, -1), span(4, 2, 1, 1, 3)), [1, 1, 12, 2]),
        (plane(span(70, 2, 2, 1, 0), span(101, 2, 2, 1, 0)), [2, 1, 9, 2]),
        (plane(span(12, 2, 3, 2, 0), same(5, 3)), [3, 2, 3, 2]),
        (plane(same(6, 3), same(9, 3)), [2, 43, 1, 1]),
        (plane(span(9, 3, 2, 2, 2), span(9, 5, 2, 1, 2)), [1, 3, 1, 1]),
        (plane(span(5, 2, 1, 2, 3), span(9, 4, 1, 1, 1)), [2, 2, 16, 3]),
        (plane(same(4, 3), same(4, 3)), [1, 5, 1, 2]),
        (plane(Span::UNIT, span(300, 4, 3, 2, 1)), [40, 1, 10, 3]),
        (Window([same(3, 3), span(5, 2, 2, 1, 0), same(4, 3)]), [2, 2, 9, 3]),
        (plane(same(40, 3), same(40, 3)), [1, 1, 11, 2]),
        (plane(same(3, 3), same(3, 3)), [0, 1, 2, 70]),
    ]
}

fn convolutions() -> impl Iterator<Item = Convolution> {
    cases().into_iter().flat_map(|(window, [batch, groups, inputs, outputs])| {
        [Order::ChannelsFirst, Order::ChannelsLast].map(|filter_order| Convolution {
            batch,
            window,
            groups,
            inputs,
            outputs,
            filter_order,
        })
    })
}

/// The positions in the input, the filter and the output of every product in a convolution. The
/// input has the filter's layout, and the output its channels last.
fn products(conv: &Convolution) -> Vec<[usize; 3]> {
    let position = |images: Images, image: usize, channel: usize, pixel: usize| match images.order {
        Order::ChannelsFirst => (image * images.channels + channel) * images.pixels + pixel,
        Order::ChannelsLast => (image * images.pixels + pixel) * images.channels + channel,
    };
    let mut contacts = vec![[0, 0, 0]];
    for span in conv.window.0 {
        let along = (0..span.output * span.kernel).filter_map(|index| {
            let (stop, tap) = (index / span.kernel, index % span.kernel);
            let at = (stop * span.stride + tap * span.dilation).checked_add_signed(-span.pad)?;
            (at < span.input).then_some([at, tap, stop])
        });
        let nested = |[pixel, taps, stops]: [usize; 3]| {
            along.clone().map(move |[at, tap, stop]| {
                [pixel * span.input + at, taps * span.kernel + tap, stops * span.output + stop]
            })
        };
        contacts = contacts.into_iter().flat_map(nested).collect();
    }
    let (input, output) = (conv.input(conv.filter_order), conv.output(Order::ChannelsLast));
    let filter = Images { channels: conv.inputs, pixels: conv.window.taps(), ..input };
    let mut products = vec![];
    for index in 0..conv.batch * output.channels * conv.inputs {
        let (from, rest) = (index % conv.inputs, index / conv.inputs);
        let (to, image) = (rest % output.channels, rest / output.channels);
        products.extend(contacts.iter().map(|&[pixel, tap, stop]| {
            let x = position(input, image, to / conv.outputs * conv.inputs + from, pixel);
            [x, position(filter, to, from, tap), position(output, image, to, stop)]
        }));
    }
    products
}

#[test]
fn every_method_matches_plain_loops() {
    for conv in convolutions() {
        let (order, output) = (conv.filter_order, conv.output(Order::ChannelsLast));
        let x = noise(conv.batch * conv.input(order).each(), 1);
        let weights = noise(output.channels * conv.depth(), 2);
        let dy = noise(conv.batch * output.each(), 3);
        let [mut dx, mut dw, mut y] = [&x, &weights, &dy].map(|like| vec![0.0; like.len()]);
        for [from, weight, to] in products(&conv) {
            y[to] += x[from] * weights[weight];
            dx[from] += dy[to] * weights[weight];
            dw[weight] += dy[to] * x[from];
        }

        on_each_instruction_set(|| {
            let tilings = Tiling::ALL.into_iter().filter(|tiling| tiling.suits(&conv));
            for method in tilings.map(Method::Winograd).chain([conv.forward_method(false)]) {
                let (filter, mut found) =
                    (conv.prepare(method, &weights).unwrap(), vec![f32::NAN; y.len()]);
                conv.forward(&x, order, &filter, Block::new(&mut found, output.channels)).unwrap();
                assert_near(&found, &y, 1e-4, (method, conv));
            }
            if conv.mixes_planes() && order == Order::ChannelsFirst {
                let (bias, mut found) = (noise(output.channels, 4), vec![f32::NAN; y.len()]);
                conv.forward_planes(&x, &weights, Some(&bias), &mut found).unwrap();
                let biased: Vec<_> =
                    y.iter().zip(bias.iter().cycle()).map(|(y, bias)| y + bias).collect();
                assert_near(
                    &conv.output(order).read(&found).unwrap(),
                    &biased,
                    1e-4,
                    ("planes", conv),
                );
            }
            let filter = conv.prepare(conv.backward_method(), &weights).unwrap();
            let mut found = vec![f32::NAN; x.len()];
            conv.input_gradient(&dy, &filter, None, order, &mut found).unwrap();
            assert_near(&found, &dx, 1e-4, ("dX", conv));
            if let Some(reversed) = conv.reversed() {
                let filter = conv.reversed_filter(&weights).unwrap();
                let filter = reversed.prepare(reversed.forward_method(false), &filter).unwrap();
                let (input, mut found) = (conv.input(order), vec![f32::NAN; x.len()]);
                let fill = |out: &mut [f32]| {
                    reversed.forward(&dy, output.order, &filter, Block::new(out, input.channels))
                };
                input.write(&mut found, fill).unwrap();
                assert_near(&found, &dx, 1e-4, ("reversed", conv));
            }
            let mut found = vec![f32::NAN; weights.len()];
            conv.filter_gradient(&x, order, &dy, &mut found).unwrap();
            assert_near(&found, &dw, 1e-3, ("dW", conv));
        });
    }
}
